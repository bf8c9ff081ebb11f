// A Gaussian blur in two passes, with one thread for each pixel. After a change, regenerate blur.ptx in this folder:
//
//   nvcc -ptx -arch=compute_75 blur.cu -o - \
//     | sed -e '/^\/\//d' -e 's/^\.version .*/.version 4.0/' -e 's/^\.target .*/.target sm_50/' \
//     | cat -s > blur.ptx
//   ptxas -arch=sm_90 blur.ptx -o /dev/null
//
// nvcc stamps its own PTX version, which older drivers refuse. The sed lowers the version and the target, and
// ptxas checks that no instruction needs more.

#define MAX_RADIUS 64

// Has the block's first threads work out the weights, by distance. Sigma is half the radius.
__device__ static void fillWeights(float *weights, int radius) {
	int distance = threadIdx.y * blockDim.x + threadIdx.x;
	if (distance <= radius) {
		weights[distance] = expf(-2.0f * distance * distance / (radius * radius));
	}
	__syncthreads();
}

// Averages ARGB pixels along the rows. Colours count by their alpha, or invisible ones would bleed.
extern "C" __global__ void blurRows(const uchar4 *source, float4 *scratch, int width, int height, int radius) {
	__shared__ float weights[MAX_RADIUS + 1];
	fillWeights(weights, radius);
	int x = blockIdx.x * blockDim.x + threadIdx.x;
	int y = blockIdx.y * blockDim.y + threadIdx.y;
	if (x >= width || y >= height) {
		return;
	}
	float4 sum = {0, 0, 0, 0};
	float total = 0;
#pragma unroll 1
	for (int offset = -radius; offset <= radius; offset++) {
		uchar4 pixel = source[y * width + min(max(x + offset, 0), width - 1)];
		float weight = weights[abs(offset)];
		float alpha = weight * pixel.w;
		sum = {sum.x + alpha * pixel.x, sum.y + alpha * pixel.y, sum.z + alpha * pixel.z, sum.w + alpha};
		total += weight;
	}
	scratch[y * width + x] = {sum.x / total, sum.y / total, sum.z / total, sum.w / total};
}

// Averages those along the columns, and turns them back into ARGB.
extern "C" __global__ void blurColumns(const float4 *scratch, uchar4 *target, int width, int height, int radius) {
	__shared__ float weights[MAX_RADIUS + 1];
	fillWeights(weights, radius);
	int x = blockIdx.x * blockDim.x + threadIdx.x;
	int y = blockIdx.y * blockDim.y + threadIdx.y;
	if (x >= width || y >= height) {
		return;
	}
	float4 sum = {0, 0, 0, 0};
	float total = 0;
#pragma unroll 1
	for (int offset = -radius; offset <= radius; offset++) {
		float4 pixel = scratch[min(max(y + offset, 0), height - 1) * width + x];
		float weight = weights[abs(offset)];
		sum = {sum.x + weight * pixel.x, sum.y + weight * pixel.y, sum.z + weight * pixel.z, sum.w + weight * pixel.w};
		total += weight;
	}
	float scale = (sum.w > 0) ? 1 / sum.w : 0;
	target[y * width + x] = make_uchar4(sum.x * scale + 0.5f, sum.y * scale + 0.5f, sum.z * scale + 0.5f,
			sum.w / total + 0.5f);
}
