/* A stand-in for NVIDIA's driver with two GPUs. It refuses what the real one would refuse, and runs
 * a kernel's threads one after another on the CPU. `make test-ptx` compiles this file with NVIDIA's
 * own cuda.h, which holds every name, type and number here against the real ones. */

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "xla/ffi/api/c_api.h"

#ifndef CUDA_VERSION
typedef int CUresult, CUdevice, CUdevice_attribute, CUfunction_attribute, CUjit_option;
typedef struct CUctx_st *CUcontext;
typedef struct CUstream_st *CUstream;
typedef struct CUmod_st *CUmodule;
typedef struct CUfunc_st *CUfunction;
enum {
  CUDA_SUCCESS = 0,
  CUDA_ERROR_INVALID_VALUE = 1,
  CUDA_ERROR_NOT_INITIALIZED = 3,
  CUDA_ERROR_INVALID_DEVICE = 101,
  CUDA_ERROR_INVALID_CONTEXT = 201,
  CUDA_ERROR_INVALID_PTX = 218,
  CUDA_ERROR_INVALID_HANDLE = 400,
  CUDA_ERROR_NOT_FOUND = 500,
  CUDA_ERROR_ILLEGAL_ADDRESS = 700,
  CUDA_ERROR_MISALIGNED_ADDRESS = 716,
  CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT = 16,
  CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR = 39,
  CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75,
  CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES = 3,
  CU_JIT_ERROR_LOG_BUFFER = 5,
  CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES = 6,
};
#define cuDeviceTotalMem cuDeviceTotalMem_v2
#define cuMemGetInfo cuMemGetInfo_v2
#define cuCtxPushCurrent cuCtxPushCurrent_v2
#define cuCtxPopCurrent cuCtxPopCurrent_v2
#endif

typedef void Kernel(void **parameters, int thread, int block, int blocks);
struct CUctx_st { int unused; };
struct CUstream_st { CUcontext context; };
struct CUfunc_st { CUcontext context; Kernel *kernel; };
struct CUmod_st { struct CUfunc_st function; char *ptx; };

/* The tests set these, */
int64_t version = 12080, capability = 9, memory = 80000000000, local_bytes, gpu_in_use, launch_error;
Kernel *(*kernel_of)(const char *ptx);
/* and read these. */
int64_t launches, last_blocks, open_contexts;

static int is_initialized;
static struct CUctx_st contexts[3];
static struct CUstream_st streams[3] = {{contexts}, {contexts + 1}, {contexts + 2}};
static _Thread_local CUcontext current;

/* Memory. A kernel that is built with checks reports each of its loads and stores. */

typedef struct { const char *start; size_t size; int *writers; } Range; /* no writers: read-only */
static _Thread_local Range ranges[1024];
static _Thread_local int num_ranges, running_thread;
static _Thread_local CUresult fault;

void stand_in_table(const char *start, size_t size) { ranges[num_ranges++] = (Range){start, size, NULL}; }

/* An access must be aligned, lie within an array, and touch nothing that another thread wrote. */
void stand_in_access(const char *address, size_t size, int writes) {
  if ((uintptr_t)address % size) fault = CUDA_ERROR_MISALIGNED_ADDRESS;
  for (Range *range = ranges; range < ranges + num_ranges; range++) {
    if (address < range->start || address + size > range->start + range->size) continue;
    if (writes && !range->writers) break;
    for (size_t k = 0; range->writers && k < size; k++) {
      int *writer = range->writers + (address - range->start) + k;
      if (*writer && *writer != running_thread) fault = CUDA_ERROR_ILLEGAL_ADDRESS;
      if (writes) *writer = running_thread;
    }
    return;
  }
  fault = CUDA_ERROR_ILLEGAL_ADDRESS;
}

static size_t bytes_of(XLA_FFI_Buffer *buffer) {
  size_t bytes = 1;
  switch (buffer->dtype) {
    case XLA_FFI_DataType_S16: case XLA_FFI_DataType_U16: bytes = 2; break;
    case XLA_FFI_DataType_S32: case XLA_FFI_DataType_U32: case XLA_FFI_DataType_F32: bytes = 4; break;
    case XLA_FFI_DataType_S64: case XLA_FFI_DataType_U64: case XLA_FFI_DataType_F64: bytes = 8; break;
    default: break;
  }
  for (int axis = 0; axis < buffer->rank; axis++) bytes *= buffer->dims[axis];
  return bytes;
}

/* XLA on the CPU has no stream, so this passes its call on to a handler with one added. */

static _Thread_local XLA_FFI_ExecutionContext *execution;

static XLA_FFI_Error *get_stream(XLA_FFI_Stream_Get_Args *args) {
  if (args->struct_size != XLA_FFI_Stream_Get_Args_STRUCT_SIZE) abort();
  if (args->extension_start || args->ctx != execution) abort();
  args->stream = streams + gpu_in_use;
  return NULL;
}

XLA_FFI_Error *stand_in_call(XLA_FFI_Handler *handler, XLA_FFI_CallFrame *given) {
  if (given->extension_start) return handler(given);
  XLA_FFI_CallFrame frame = *given;
  XLA_FFI_Api api = *given->api;
  api.XLA_FFI_Stream_Get = get_stream;
  frame.api = &api;
  execution = frame.ctx;
  for (int k = 0; k < frame.args.size; k++) {
    XLA_FFI_Buffer *buffer = frame.args.args[k];
    stand_in_table(buffer->data, bytes_of(buffer));
  }
  for (int k = 0; k < frame.rets.size; k++) {
    XLA_FFI_Buffer *buffer = frame.rets.rets[k];
    size_t bytes = bytes_of(buffer);
    if (bytes) memset(buffer->data, 0xFF, bytes); /* What a kernel fails to write is NaN. */
    ranges[num_ranges++] = (Range){buffer->data, bytes, calloc(bytes, sizeof(int))};
  }
  XLA_FFI_Error *error = handler(&frame);
  while (num_ranges) free(ranges[--num_ranges].writers);
  return error;
}

/* The driver. */

#define REQUIRE(condition, error) if (!(condition)) return CUDA_ERROR_##error
#define REQUIRE_DEVICE(device) \
  REQUIRE(is_initialized, NOT_INITIALIZED); REQUIRE(device == 100 || device == 101, INVALID_DEVICE)

CUresult cuInit(unsigned flags) {
  REQUIRE(flags == 0, INVALID_VALUE);
  is_initialized = 1;
  return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *found) {
  *found = version;
  return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult code, const char **text) {
  *text = code < 1000 ? "as the stand-in says" : NULL;
  return *text ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
  *device = 100 + ordinal;
  REQUIRE_DEVICE(*device);
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
  REQUIRE_DEVICE(device);
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: *value = 132; break;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR: *value = 2048; break;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: *value = capability; break;
    default: return CUDA_ERROR_INVALID_VALUE;
  }
  return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice device) {
  REQUIRE_DEVICE(device);
  *bytes = memory;
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
  REQUIRE_DEVICE(device);
  *context = contexts + (device - 100);
  return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
  REQUIRE(!current && (context == contexts || context == contexts + 1), INVALID_CONTEXT);
  current = context;
  __atomic_add_fetch(&open_contexts, 1, __ATOMIC_RELAXED);
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *context) {
  REQUIRE(current, INVALID_CONTEXT);
  *context = current;
  current = NULL;
  __atomic_sub_fetch(&open_contexts, 1, __ATOMIC_RELAXED);
  return CUDA_SUCCESS;
}

CUresult cuMemGetInfo(size_t *free_bytes, size_t *total) {
  REQUIRE(current, INVALID_CONTEXT);
  *free_bytes = memory / 4;
  *total = memory;
  return CUDA_SUCCESS;
}

CUresult cuModuleLoadDataEx(CUmodule *module, const void *ptx, unsigned count,
                            CUjit_option *options, void **values) {
  REQUIRE(current, INVALID_CONTEXT);
  REQUIRE(count == 2 && options[0] == CU_JIT_ERROR_LOG_BUFFER, INVALID_VALUE);
  REQUIRE(options[1] == CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES, INVALID_VALUE);
  Kernel *kernel = kernel_of(ptx);
  if (!kernel) snprintf(values[0], (uintptr_t)values[1], "line 1; fatal: unknown code");
  REQUIRE(kernel, INVALID_PTX);
  *module = malloc(sizeof **module);
  **module = (struct CUmod_st){{current, kernel}, strdup(ptx)};
  return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
  char entry[200];
  snprintf(entry, sizeof entry, ".visible .entry %s(", name);
  REQUIRE(strstr(module->ptx, entry), NOT_FOUND);
  *function = &module->function;
  return CUDA_SUCCESS;
}

CUresult cuFuncGetAttribute(int *value, CUfunction_attribute attribute, CUfunction function) {
  REQUIRE(function->context == current, INVALID_HANDLE);
  REQUIRE(attribute == CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES, INVALID_VALUE);
  *value = local_bytes;
  return CUDA_SUCCESS;
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext *context) {
  *context = stream->context;
  return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned blocks_y, unsigned blocks_z,
                        unsigned threads, unsigned threads_y, unsigned threads_z,
                        unsigned shared_bytes, CUstream stream, void **parameters, void **extra) {
  REQUIRE(stream == streams + gpu_in_use, INVALID_HANDLE);
  REQUIRE(function->context == current && stream->context == current, INVALID_HANDLE);
  REQUIRE(blocks > 0 && blocks_y == 1 && blocks_z == 1, INVALID_VALUE);
  REQUIRE(threads == 32 && threads_y == 1 && threads_z == 1, INVALID_VALUE);
  REQUIRE(shared_bytes == 0 && !extra, INVALID_VALUE);
  if (launch_error) return launch_error;
  launches++;
  last_blocks = blocks;
  fault = CUDA_SUCCESS;
  int arrays = num_ranges;
  for (running_thread = blocks * threads; running_thread > 0; running_thread--) {
    int thread = running_thread - 1;
    function->kernel(parameters, thread % threads, thread / threads, blocks);
    num_ranges = arrays; /* Each thread has listed the kernel's tables again. */
  }
  return fault;
}
