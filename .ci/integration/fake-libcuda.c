/*
 * Enough of libcuda for the real JCuda and JNA to load and for the segmented allocator to run: one device whose memory
 * is the host's, and streams that are always idle. Kernels do nothing. In the folder that FAKE_CUDA names:
 *
 *   totals  gains a line with the bytes of device memory in use, at each allocation and free
 *   hold    keeps launches from returning while it exists
 *   fault   makes launches fail with a sticky error
 */
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { OUT_OF_MEMORY = 2, ILLEGAL_ADDRESS = 700, NOT_SUPPORTED = 801 };
enum { HEADER = 512, MAX_THREADS = 0, MAX_DYNAMIC_SHARED_BYTES = 8 };

static const size_t MEMORY = 1UL << 30;
static atomic_size_t allocated, handles = 16;
static _Thread_local size_t context;
static _Thread_local int capture_mode;

static const char *file(const char *name) {
	static _Thread_local char path[4096];
	snprintf(path, sizeof path, "%s/%s", getenv("FAKE_CUDA"), name);
	return path;
}

static int record(size_t total) {
	FILE *totals = fopen(file("totals"), "a");
	fprintf(totals, "%zu\n", total);
	return fclose(totals);
}

static int new_handle(size_t *handle) { *handle = ++handles; return 0; }

int cuInit() { return 0; }
int cuDriverGetVersion(int *version) { *version = 12060; return 0; }
int cuDeviceGetCount(int *count) { *count = 1; return 0; }
int cuDeviceGetName(char *name, int length) { snprintf(name, length, "Fake GPU"); return 0; }
int cuDeviceGetUuid_v2(char *uuid) { memset(uuid, 1, 16); return 0; }
int cuDeviceTotalMem_v2(size_t *bytes) { *bytes = MEMORY; return 0; }
int cuDeviceGetAttribute(int *value) { *value = 0; return 0; }

int cuDevicePrimaryCtxRetain(size_t *handle) { *handle = 1; return 0; }
int cuDevicePrimaryCtxRelease_v2() { return 0; }
int cuCtxGetCurrent(size_t *handle) { *handle = context; return 0; }
int cuCtxSetCurrent(size_t handle) { context = handle; return 0; }
int cuCtxGetDevice(int *device) { *device = 0; return 0; }
int cuCtxSynchronize() { return 0; }

int cuMemGetInfo_v2(size_t *unused, size_t *total) { *unused = MEMORY - allocated; *total = MEMORY; return 0; }
int cuMemHostAlloc(void **address, size_t bytes) { return posix_memalign(address, HEADER, bytes) ? OUT_OF_MEMORY : 0; }
int cuMemFreeHost(void *address) { free(address); return 0; }
int cuMemcpyAsync(void *target, void *source, size_t bytes) { memmove(target, source, bytes); return 0; }
int cuMemFreeAsync() { return NOT_SUPPORTED; }
int cuMemsetD8Async(void *address, unsigned char value, size_t bytes) { memset(address, value, bytes); return 0; }

int cuMemAlloc_v2(char **address, size_t bytes) {
	void *block;
	if (bytes > MEMORY - allocated || cuMemHostAlloc(&block, HEADER + bytes)) {
		return OUT_OF_MEMORY;
	}
	*(size_t *) block = bytes;
	*address = (char *) block + HEADER;
	return record(allocated += bytes);
}

int cuMemFree_v2(char *address) {
	size_t bytes = *(size_t *) (address - HEADER);
	free(address - HEADER);
	return record(allocated -= bytes);
}

int cuStreamCreate(size_t *stream) { return new_handle(stream); }
int cuStreamDestroy_v2() { return 0; }
int cuStreamGetId(size_t stream, size_t *id) { *id = stream; return 0; }
int cuStreamQuery() { return 0; }
int cuStreamSynchronize() { return 0; }
int cuStreamWaitEvent() { return 0; }
int cuStreamIsCapturing(size_t stream, int *status) { *status = 0; return 0; }
int cuEventCreate(size_t *event) { return new_handle(event); }
int cuEventDestroy_v2() { return 0; }
int cuEventRecord() { return 0; }
int cuEventQuery() { return 0; }
int cuEventSynchronize() { return 0; }

int cuThreadExchangeStreamCaptureMode(int *mode) {
	int old = capture_mode;
	capture_mode = *mode;
	*mode = old;
	return 0;
}

int cuModuleLoadDataEx(size_t *module) { return new_handle(module); }
int cuModuleUnload() { return 0; }
int cuModuleGetFunction(size_t *function) { return new_handle(function); }
int cuFuncSetAttribute() { return 0; }

int cuFuncGetAttribute(int *value, int attribute) {
	*value = attribute == MAX_THREADS ? 1024 : attribute == MAX_DYNAMIC_SHARED_BYTES ? 48 << 10 : 0;
	return 0;
}

int cuLaunchKernelEx() {
	while (access(file("hold"), F_OK) == 0) {
		usleep(10000);
	}
	return access(file("fault"), F_OK) == 0 ? ILLEGAL_ADDRESS : 0;
}
