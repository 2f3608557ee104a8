// Stands in for libcuda.so.1. The types are those of the toolkit's cuda.h. A kernel's handle points to the widths of its
// parameters, which end with 0.
#include <cuda.h>
#include <string.h>

// Gets the grid, the block, the shared bytes, the stream and whether the launch is cooperative, and then the arguments.
// It is called before they are read as well, without them, since the real driver lets other threads run at that point.
void (*observer)(unsigned long long* launch, char* arguments, int bytes);
int shared_limit;

CUresult cuLaunchKernelEx(const CUlaunchConfig* c, CUfunction kernel, void** parameters, void** extra) {
  if (extra || c->blockDimX > 1024 || c->sharedMemBytes > shared_limit) return CUDA_ERROR_INVALID_VALUE;
  if (!observer) return CUDA_SUCCESS;
  observer(0, 0, 0);
  unsigned long long launch[] = {c->gridDimX,  c->gridDimY,       c->gridDimZ,        c->blockDimX, c->blockDimY,
                                 c->blockDimZ, c->sharedMemBytes, (size_t)c->hStream, 0};
  for (unsigned i = 0; i < c->numAttrs; i++)
    launch[8] += c->attrs[i].id == CU_LAUNCH_ATTRIBUTE_COOPERATIVE && c->attrs[i].value.cooperative;
  char arguments[256];
  int bytes = 0;
  for (unsigned char* width = (void*)kernel; *width; bytes += *width++)
    memcpy(arguments + bytes, *parameters++, *width);
  observer(launch, arguments, bytes);
  return CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction kernel, CUfunction_attribute attribute, int value) {
  if (attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) shared_limit = value;
  return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult status, const char** name) {
  *name = status == CUDA_ERROR_INVALID_VALUE ? "CUDA_ERROR_INVALID_VALUE" : 0;
  return CUDA_SUCCESS;
}
