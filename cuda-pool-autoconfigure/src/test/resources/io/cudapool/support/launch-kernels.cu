// Kernels with the parameters, bounds and shared memory that compilers emit. To rebuild:
//
//   nvcc -ptx -arch=compute_75 launch-kernels.cu -o - \
//     | sed -e '/^\/\//d' -e 's/^\.version .*/.version 6.3/' | cat -s > launch-kernels.ptx

struct Odd { unsigned char bytes[11]; };
struct Large { int words[300]; };
struct Adjustment { float gain, bias; };

extern "C" __global__ void unpack(Odd odd, int *out, Large large, int last) {
    out[0] = odd.bytes[0];
    out[1] = odd.bytes[10];
    out[2] = large.words[0];
    out[3] = large.words[299];
    out[4] = last;
}

extern "C" __global__ void adjust(Adjustment by, float *value) {
    *value = *value * by.gain + by.bias;
}

// Passes a value through the last word of its dynamic shared memory.
extern "C" __global__ void tiled(int *out, int bytes) {
    extern __shared__ int tile[];
    volatile int *last = tile + bytes / 4 - 1;
    *last = bytes;
    *out = *last;
}

extern "C" __global__ void __launch_bounds__(128) bounded() {
}
