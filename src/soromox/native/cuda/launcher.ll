; The handler behind every GPU kernel. It runs on the CPU: it reads XLA's call frame, and asks the
; driver to launch the kernel on XLA's stream. It neither waits for the GPU nor allocates memory.
; _launch.py fills in the names after a dollar sign: the threads of a block, and offsets into the
; structs of xla/ffi/api/c_api.h.
;
; The kernel's parameters are the number of members, and then the addresses of all the call's
; arguments and results. The last result is the scratch memory, which has one row for each block.

; A context, and the kernel in it.
%Function = type { ptr, ptr }
; whether the results have a batch axis, GPUs, their functions
%Plan = type { i64, i64, ptr }

; _launch.py sets these to the driver's functions.
@cuStreamGetCtx_at = global ptr null
@cuCtxPushCurrent_v2_at = global ptr null
@cuCtxPopCurrent_v2_at = global ptr null
@cuLaunchKernel_at = global ptr null
@cuGetErrorString_at = global ptr null

@unknown = private constant [8 x i8] c"unknown\00"
@format = private constant [93 x i8] c"soromox: launching a GPU kernel gave error %d, %s. SOROMOX_BACKEND=xla runs without kernels.\00"

declare i1 @soromox_answer_metadata(ptr)
declare ptr @soromox_error(ptr, ptr, i64)
declare i32 @snprintf(ptr, i64, ptr, ...)

; The word that lies so many bytes into a struct.
define internal ptr @pointer_in(ptr %struct, i64 %offset) {
  %at = getelementptr i8, ptr %struct, i64 %offset
  %pointer = load ptr, ptr %at
  ret ptr %pointer
}

define internal i64 @number_in(ptr %struct, i64 %offset) {
  %at = getelementptr i8, ptr %struct, i64 %offset
  %number = load i64, ptr %at
  ret i64 %number
}

; The length of the first axis of one of the buffers.
define internal i64 @length_of(ptr %buffers, i64 %index) {
  %buffer_at = getelementptr ptr, ptr %buffers, i64 %index
  %buffer = load ptr, ptr %buffer_at
  %dims = call ptr @pointer_in(ptr %buffer, i64 $BUFFER_DIMS)
  %length = load i64, ptr %dims
  ret i64 %length
}

; The driver takes the address of each parameter, which for an array is that of a buffer's field.
define internal void @list_parameters(ptr %parameters, ptr %buffers, i64 %count) {
entry:
  br label %head
head:
  %k = phi i64 [0, %entry], [%next, %body]
  %more = icmp ult i64 %k, %count
  br i1 %more, label %body, label %end
body:
  %buffer_at = getelementptr ptr, ptr %buffers, i64 %k
  %buffer = load ptr, ptr %buffer_at
  %data_at = getelementptr i8, ptr %buffer, i64 $BUFFER_DATA
  %parameter = getelementptr ptr, ptr %parameters, i64 %k
  store ptr %data_at, ptr %parameter
  %next = add i64 %k, 1
  br label %head
end:
  ret void
}

; The kernel as it was loaded into that context, or null.
define internal ptr @function_in(ptr %context, ptr %plan) {
entry:
  %count_at = getelementptr %Plan, ptr %plan, i64 0, i32 1
  %count = load i64, ptr %count_at
  %functions_at = getelementptr %Plan, ptr %plan, i64 0, i32 2
  %functions = load ptr, ptr %functions_at
  br label %head
head:
  %k = phi i64 [0, %entry], [%next, %body]
  %more = icmp ult i64 %k, %count
  br i1 %more, label %body, label %missing
body:
  %function_at = getelementptr %Function, ptr %functions, i64 %k
  %function = load %Function, ptr %function_at
  %own_context = extractvalue %Function %function, 0
  %matches = icmp eq ptr %own_context, %context
  %next = add i64 %k, 1
  br i1 %matches, label %found, label %head
found:
  %handle = extractvalue %Function %function, 1
  ret ptr %handle
missing:
  ret ptr null
}

; Launch in the stream's own context, and leave this thread's context as it was. Gives the driver's
; error code.
define internal i32 @launch(ptr %plan, ptr %stream, i32 %blocks, ptr %parameters) {
entry:
  %context_at = alloca ptr
  %get_context = load ptr, ptr @cuStreamGetCtx_at
  %context_code = call i32 %get_context(ptr %stream, ptr %context_at)
  %has_context = icmp eq i32 %context_code, 0
  br i1 %has_context, label %find, label %end
find:
  %context = load ptr, ptr %context_at
  %function = call ptr @function_in(ptr %context, ptr %plan)
  %is_loaded = icmp ne ptr %function, null
  br i1 %is_loaded, label %enter, label %end
enter:
  %push = load ptr, ptr @cuCtxPushCurrent_v2_at
  %push_code = call i32 %push(ptr %context)
  %has_entered = icmp eq i32 %push_code, 0
  br i1 %has_entered, label %run, label %end
run:
  %launch = load ptr, ptr @cuLaunchKernel_at
  %launch_code = call i32 %launch(ptr %function, i32 %blocks, i32 1, i32 1, i32 $THREADS, i32 1, i32 1,
                                  i32 0, ptr %stream, ptr %parameters, ptr null)
  %pop = load ptr, ptr @cuCtxPopCurrent_v2_at
  %ignored = call i32 %pop(ptr %context_at)
  br label %end
end: ; 201 is the driver's code for an invalid context
  %code = phi i32 [%context_code, %entry], [201, %find], [%push_code, %enter], [%launch_code, %run]
  ret i32 %code
}

define internal ptr @error_of(ptr %frame, i32 %code) {
  %message = alloca [512 x i8]
  %text_at = alloca ptr
  store ptr null, ptr %text_at
  %describe = load ptr, ptr @cuGetErrorString_at
  %ignored = call i32 %describe(i32 %code, ptr %text_at)
  %found = load ptr, ptr %text_at
  %is_unknown = icmp eq ptr %found, null
  %text = select i1 %is_unknown, ptr @unknown, ptr %found
  %length = call i32 (ptr, i64, ptr, ...) @snprintf(ptr %message, i64 512, ptr @format, i32 %code, ptr %text)
  ; 13 is XLA's code for an internal error
  %error = call ptr @soromox_error(ptr %frame, ptr %message, i64 13)
  ret ptr %error
}

define ptr @soromox_launch(ptr %frame, ptr %plan) {
entry:
  %request = alloca { i64, ptr, ptr, ptr } ; XLA_FFI_Stream_Get_Args
  %members_at = alloca i64
  %answered = call i1 @soromox_answer_metadata(ptr %frame)
  br i1 %answered, label %success, label %ask_for_stream
ask_for_stream:
  store { i64, ptr, ptr, ptr } { i64 32, ptr null, ptr null, ptr null }, ptr %request
  %execution = call ptr @pointer_in(ptr %frame, i64 $FRAME_CONTEXT)
  %execution_at = getelementptr i8, ptr %request, i64 $STREAM_CONTEXT
  store ptr %execution, ptr %execution_at
  %api = call ptr @pointer_in(ptr %frame, i64 $FRAME_API)
  %get_stream = call ptr @pointer_in(ptr %api, i64 $API_STREAM_GET)
  %stream_error = call ptr %get_stream(ptr %request)
  %has_stream = icmp eq ptr %stream_error, null
  br i1 %has_stream, label %read_frame, label %no_stream
read_frame:
  %stream = call ptr @pointer_in(ptr %request, i64 $STREAM_RESULT)
  %args = call ptr @pointer_in(ptr %frame, i64 $FRAME_ARGS)
  %results = call ptr @pointer_in(ptr %frame, i64 $FRAME_RESULTS)
  %num_args = call i64 @number_in(ptr %frame, i64 $FRAME_NUM_ARGS)
  %num_results = call i64 @number_in(ptr %frame, i64 $FRAME_NUM_RESULTS)
  %batch_flag = load i64, ptr %plan
  %is_batch = icmp ne i64 %batch_flag, 0
  br i1 %is_batch, label %count_members, label %run
count_members:
  %batch = call i64 @length_of(ptr %results, i64 0)
  br label %run
run:
  %members = phi i64 [1, %read_frame], [%batch, %count_members]
  store i64 %members, ptr %members_at
  %num_arrays = add i64 %num_args, %num_results
  %num_parameters = add i64 %num_arrays, 1
  %parameters = alloca ptr, i64 %num_parameters
  store ptr %members_at, ptr %parameters
  %of_args = getelementptr ptr, ptr %parameters, i64 1
  call void @list_parameters(ptr %of_args, ptr %args, i64 %num_args)
  %of_results = getelementptr ptr, ptr %of_args, i64 %num_args
  call void @list_parameters(ptr %of_results, ptr %results, i64 %num_results)
  %last = sub i64 %num_results, 1
  %rows = call i64 @length_of(ptr %results, i64 %last)
  %blocks = trunc i64 %rows to i32
  %code = call i32 @launch(ptr %plan, ptr %stream, i32 %blocks, ptr %parameters)
  %launched = icmp eq i32 %code, 0
  br i1 %launched, label %success, label %failure
success:
  ret ptr null
no_stream:
  ret ptr %stream_error
failure:
  %error = call ptr @error_of(ptr %frame, i32 %code)
  ret ptr %error
}
