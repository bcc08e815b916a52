// A whole program: squares the first n numbers on the device, and writes their sum.
#include <CL/cl.h>
#include <stdio.h>
#include <stdlib.h>

static const char *SOURCE = "kernel void square(global long *x) { long i = get_global_id(0); x[i] = i * i; }";

int main(int argc, char **argv) {
    size_t n = argc == 3 ? atol(argv[1]) : 0;
    cl_platform_id platform;
    cl_device_id device;
    if (clGetPlatformIDs(1, &platform, 0) || clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, 0)) return 1;
    cl_context context = clCreateContext(0, 1, &device, 0, 0, 0);
    cl_command_queue queue = clCreateCommandQueueWithProperties(context, device, 0, 0);
    cl_program program = clCreateProgramWithSource(context, 1, &SOURCE, 0, 0);
    if (clBuildProgram(program, 1, &device, "", 0, 0)) return 1;
    cl_kernel kernel = clCreateKernel(program, "square", 0);
    cl_mem buffer = clCreateBuffer(context, CL_MEM_WRITE_ONLY, n * sizeof(cl_long), 0, 0);
    cl_long *squares = malloc(n * sizeof(cl_long)), sum = 0;
    clSetKernelArg(kernel, 0, sizeof buffer, &buffer);
    if (clEnqueueNDRangeKernel(queue, kernel, 1, 0, &n, 0, 0, 0, 0)) return 1;
    if (clEnqueueReadBuffer(queue, buffer, CL_TRUE, 0, n * sizeof(cl_long), squares, 0, 0, 0)) return 1;
    for (size_t i = 0; i < n; i++) sum += squares[i];
    FILE *file = fopen(argv[2], "w");
    fprintf(file, "%ld\n", (long)sum);
    return fclose(file);
}
