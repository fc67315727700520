; The one handler behind every kernel. It reads XLA's call frame, moves the arguments into a kernel's
; scratch memory and the results out of it, and hands the chunks of a batch to XLA's threads.
; _runtime.py fills in the names after a dollar sign: how many doubles a vector holds, and offsets
; into the structs of xla/ffi/api/c_api.h.

; A chunk is as many members of a batch as a kernel has lanes. A plan describes a kernel, and a job
; is one call of it.

; Where an argument or a result lies in the scratch memory.
%Port = type { i64, i64, i64, i64 } ; offset, count, item size, rank without the batch axis
; kernel, scratch bytes, lanes, chunks worth a thread, arguments, results, their ports
%Plan = type { ptr, i64, i64, i64, i64, i64, ptr }
; frame, plan, batch size, chunks, chunks claimed, chunks done, owners, out of memory, interrupts so far,
; and for a job that threads share, a lock that is held until all chunks are done
%Job = type { ptr, ptr, i64, i64, i64, i64, i64, i64, i64, ptr }

@out_of_memory = private constant [35 x i8] c"soromox: no memory for this kernel\00"
@interrupted = private constant [21 x i8] c"soromox: interrupted\00"
@interrupts = internal global i64 0, align 8
@soromox_next_handler = global ptr null
; See _gauge.py. It fills a cache line, so that writing it slows no thread that reads the others.
@soromox_gauge = global [8 x double] zeroinitializer, align 64
; _runtime.py sets these two: the cores that this process may use, and the functions that allocate,
; acquire, release and free a lock.
@soromox_cores = global i64 1
@soromox_locks = global [4 x ptr] zeroinitializer

declare ptr @malloc(i64)
declare void @free(ptr)
declare ptr @llvm.ptrmask.p0.i64(ptr, i64)
declare i64 @llvm.smin.i64(i64, i64)
declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)

; The handler of Ctrl+C. It counts, and passes the signal on.
define void @soromox_interrupt(i32 %signal) {
  %before = atomicrmw add ptr @interrupts, i64 1 monotonic
  %next = load ptr, ptr @soromox_next_handler
  call void %next(i32 %signal)
  ret void
}

define internal ptr @new_lock() {
  %allocate = load ptr, ptr @soromox_locks
  %lock = call ptr %allocate()
  ret ptr %lock
}

define internal void @lock(ptr %lock) {
  %acquire = load ptr, ptr getelementptr (ptr, ptr @soromox_locks, i64 1)
  %acquired = call i32 %acquire(ptr %lock, i32 1)
  ret void
}

define internal void @unlock(ptr %lock) {
  %release = load ptr, ptr getelementptr (ptr, ptr @soromox_locks, i64 2)
  call void %release(ptr %lock)
  ret void
}

define internal void @free_lock(ptr %lock) {
  %free = load ptr, ptr getelementptr (ptr, ptr @soromox_locks, i64 3)
  call void %free(ptr %lock)
  ret void
}

; Between the rows of `members` in a buffer and the lanes of the scratch memory, item by item.
; Lanes beyond the `last` member repeat it.
define internal void @transpose(ptr %columns, ptr %members, i64 %row_bytes, i64 %last, i64 %count,
                                i64 %size, i64 %lanes, i1 %inward) alwaysinline {
entry:
  br label %head
head:
  %item = phi i64 [0, %entry], [%next_item, %step]
  %more = icmp ult i64 %item, %count
  br i1 %more, label %body, label %end
body:
  %lane = phi i64 [0, %head], [%next_lane, %body]
  %member = call i64 @llvm.smin.i64(i64 %lane, i64 %last)
  %row_offset = mul i64 %member, %row_bytes
  %row = getelementptr i8, ptr %members, i64 %row_offset
  %item_offset = mul i64 %item, %size
  %outside = getelementptr i8, ptr %row, i64 %item_offset
  %column_offset = mul i64 %item_offset, %lanes
  %column = getelementptr i8, ptr %columns, i64 %column_offset
  %lane_offset = mul i64 %lane, %size
  %inside = getelementptr i8, ptr %column, i64 %lane_offset
  %to = select i1 %inward, ptr %inside, ptr %outside
  %from = select i1 %inward, ptr %outside, ptr %inside
  call void @llvm.memcpy.p0.p0.i64(ptr %to, ptr %from, i64 %size, i1 0)
  %next_lane = add i64 %lane, 1
  %more_lanes = icmp ult i64 %next_lane, %lanes
  br i1 %more_lanes, label %body, label %step, !llvm.loop !0
step:
  %next_item = add i64 %item, 1
  br label %head, !llvm.loop !1
end:
  ret void
}
; Only loops of a constant length are unrolled. The others would take long to compile.
!0 = distinct !{!0, !2}
!1 = distinct !{!1, !2}
!2 = !{!"llvm.loop.unroll.runtime.disable"}

; Between XLA's buffers and the lanes of one chunk.
; An argument without a batch axis is the same for all chunks, so only a thread's first one reads it.
define internal void @copy_chunk(ptr %buffers, ptr %ports, i64 %num_ports, ptr %scratch, i64 %lanes,
                               i64 %start, i64 %batch, i1 %inward, i1 %first) alwaysinline {
entry:
  %left = sub i64 %batch, %start
  %last = sub i64 %left, 1
  br label %head
head:
  %k = phi i64 [0, %entry], [%next_k, %step]
  %more = icmp ult i64 %k, %num_ports
  br i1 %more, label %body, label %end
body:
  %port_at = getelementptr %Port, ptr %ports, i64 %k
  %port = load %Port, ptr %port_at
  %offset = extractvalue %Port %port, 0
  %count = extractvalue %Port %port, 1
  %size = extractvalue %Port %port, 2
  %plain_rank = extractvalue %Port %port, 3
  %buffer_at = getelementptr ptr, ptr %buffers, i64 %k
  %buffer = load ptr, ptr %buffer_at
  %data_at = getelementptr i8, ptr %buffer, i64 $BUFFER_DATA
  %data = load ptr, ptr %data_at
  %rank_at = getelementptr i8, ptr %buffer, i64 $BUFFER_RANK
  %rank = load i64, ptr %rank_at
  %batched = icmp ugt i64 %rank, %plain_rank
  %bytes = mul i64 %count, %size
  %row_bytes = select i1 %batched, i64 %bytes, i64 0
  %start_offset = mul i64 %start, %row_bytes
  %members = getelementptr i8, ptr %data, i64 %start_offset
  %columns = getelementptr i8, ptr %scratch, i64 %offset
  %needed = or i1 %batched, %first
  br i1 %needed, label %by_lanes, label %step
by_lanes: ; the usual cases get constants, with which their loops unroll
  switch i64 %lanes, label %by_size [i64 1, label %whole  i64 $DOUBLES, label %wide  i64 $SINGLES, label %wider]
whole:
  %to = select i1 %inward, ptr %columns, ptr %members
  %from = select i1 %inward, ptr %members, ptr %columns
  call void @llvm.memcpy.p0.p0.i64(ptr %to, ptr %from, i64 %bytes, i1 0)
  br label %step
wide:
  switch i64 %size, label %by_size [i64 8, label %doubles]
wider:
  switch i64 %size, label %any [i64 4, label %all_singles]
by_size:
  switch i64 %size, label %any [i64 4, label %singles]
doubles:
  call void @transpose(ptr %columns, ptr %members, i64 %row_bytes, i64 %last, i64 %count, i64 8, i64 $DOUBLES, i1 %inward)
  br label %step
all_singles:
  call void @transpose(ptr %columns, ptr %members, i64 %row_bytes, i64 %last, i64 %count, i64 4, i64 $SINGLES, i1 %inward)
  br label %step
singles:
  call void @transpose(ptr %columns, ptr %members, i64 %row_bytes, i64 %last, i64 %count, i64 4, i64 %lanes, i1 %inward)
  br label %step
any:
  call void @transpose(ptr %columns, ptr %members, i64 %row_bytes, i64 %last, i64 %count, i64 %size, i64 %lanes, i1 %inward)
  br label %step
step:
  %next_k = add i64 %k, 1
  br label %head
end:
  ret void
}

; Claim chunks until none is left, several at a time, since the cores contend for the counters.
; The frame is valid only while a claimed chunk is not reported done.
define internal void @work(ptr %job) {
entry:
  %plan_at = getelementptr %Job, ptr %job, i64 0, i32 1
  %batch_at = getelementptr %Job, ptr %job, i64 0, i32 2
  %chunks_at = getelementptr %Job, ptr %job, i64 0, i32 3
  %claimed = getelementptr %Job, ptr %job, i64 0, i32 4
  %done = getelementptr %Job, ptr %job, i64 0, i32 5
  %failed = getelementptr %Job, ptr %job, i64 0, i32 7
  %interrupts_at = getelementptr %Job, ptr %job, i64 0, i32 8
  %interrupts_at_start = load i64, ptr %interrupts_at
  %frame = load ptr, ptr %job
  %plan_address = load ptr, ptr %plan_at
  %batch = load i64, ptr %batch_at
  %chunks = load i64, ptr %chunks_at
  %plan = load %Plan, ptr %plan_address
  %kernel = extractvalue %Plan %plan, 0
  %bytes = extractvalue %Plan %plan, 1
  %lanes = extractvalue %Plan %plan, 2
  %chunks_worth_a_thread = extractvalue %Plan %plan, 3
  %num_args = extractvalue %Plan %plan, 4
  %num_results = extractvalue %Plan %plan, 5
  %ports = extractvalue %Plan %plan, 6
  %result_ports = getelementptr %Port, ptr %ports, i64 %num_args
  %padded = add i64 %bytes, 192
  %small = icmp ule i64 %padded, 32768 ; anything larger stays off a worker's stack
  %stack_bytes = select i1 %small, i64 %padded, i64 0
  %stack = alloca i8, i64 %stack_bytes
  br i1 %small, label %align, label %allocate
allocate:
  %allocated = call ptr @malloc(i64 %padded)
  br label %align
align:
  %memory = phi ptr [%stack, %entry], [%allocated, %allocate]
  %inside = getelementptr i8, ptr %memory, i64 63
  %scratch = call ptr @llvm.ptrmask.p0.i64(ptr %inside, i64 -64)
  %no_memory = icmp eq ptr %memory, null
  br label %claim
claim:
  %so_far = phi i64 [0, %align], [%next_count, %finish]
  %from = atomicrmw add ptr %claimed, i64 %chunks_worth_a_thread monotonic
  %beyond = add i64 %from, %chunks_worth_a_thread
  %until = call i64 @llvm.smin.i64(i64 %beyond, i64 %chunks)
  %more = icmp ult i64 %from, %chunks
  br i1 %more, label %check, label %report
check:
  %chunk = phi i64 [%from, %claim], [%next_chunk, %finish]
  %count = phi i64 [%so_far, %claim], [%next_count, %finish]
  %first = icmp eq i64 %count, 0
  br i1 %no_memory, label %fail, label %compute
fail:
  store atomic i64 1, ptr %failed monotonic, align 8
  br label %finish
compute:
  %args_at = getelementptr i8, ptr %frame, i64 $FRAME_ARGS
  %args = load ptr, ptr %args_at
  %results_at = getelementptr i8, ptr %frame, i64 $FRAME_RESULTS
  %results = load ptr, ptr %results_at
  %start = mul i64 %chunk, %lanes
  call void @copy_chunk(ptr %args, ptr %ports, i64 %num_args, ptr %scratch, i64 %lanes, i64 %start, i64 %batch, i1 1, i1 %first)
  call void %kernel(ptr %scratch, ptr @interrupts, i64 %interrupts_at_start)
  call void @copy_chunk(ptr %results, ptr %result_ports, i64 %num_results, ptr %scratch, i64 %lanes, i64 %start, i64 %batch, i1 0, i1 1)
  br label %finish
finish:
  %next_chunk = add i64 %chunk, 1
  %next_count = add i64 %count, 1
  %more_claimed = icmp ult i64 %next_chunk, %until
  br i1 %more_claimed, label %check, label %claim
report:
  %done_before = atomicrmw add ptr %done, i64 %so_far acq_rel
  %done_now = add i64 %done_before, %so_far
  %all_done = icmp eq i64 %done_now, %chunks
  %contributed = icmp ne i64 %so_far, 0
  %completes = and i1 %all_done, %contributed
  %lock_at = getelementptr %Job, ptr %job, i64 0, i32 9
  %lock = load ptr, ptr %lock_at
  %shared = icmp ne ptr %lock, null
  %wakes = and i1 %completes, %shared
  br i1 %wakes, label %wake, label %clean
wake:
  call void @unlock(ptr %lock)
  br label %clean
clean:
  br i1 %small, label %end, label %deallocate
deallocate:
  call void @free(ptr %memory)
  br label %end
end:
  ret void
}

; A thread may start after the call has returned, so the last owner frees the job.
define internal void @release(ptr %job) {
  %owners_at = getelementptr %Job, ptr %job, i64 0, i32 6
  %owners = atomicrmw sub ptr %owners_at, i64 1 acq_rel
  %is_last = icmp eq i64 %owners, 1
  br i1 %is_last, label %free, label %end
free:
  %lock_at = getelementptr %Job, ptr %job, i64 0, i32 9
  %lock = load ptr, ptr %lock_at
  call void @free_lock(ptr %lock)
  call void @free(ptr %job)
  br label %end
end:
  ret void
}

; Until the other threads have done their chunks. As a mutex does, it looks again for some tens of
; microseconds, which is what going to sleep would cost, and then sleeps.
define internal void @await(ptr %job, i64 %chunks) {
entry:
  %done_at = getelementptr %Job, ptr %job, i64 0, i32 5
  br label %look
look:
  %looks = phi i32 [0, %entry], [%next, %again]
  %done = load atomic i64, ptr %done_at acquire, align 8
  %finished = icmp eq i64 %done, %chunks
  br i1 %finished, label %end, label %again
again:
  %next = add i32 %looks, 1
  %patient = icmp ult i32 %next, 50000
  br i1 %patient, label %look, label %sleep
sleep:
  %lock_at = getelementptr %Job, ptr %job, i64 0, i32 9
  %lock = load ptr, ptr %lock_at
  call void @lock(ptr %lock)
  call void @unlock(ptr %lock)
  br label %end
end:
  ret void
}

define internal void @help(ptr %job) {
  call void @work(ptr %job)
  call void @release(ptr %job)
  ret void
}

; Call XLA with a struct of its size, no extension, and up to three fields. Gives its error.
define internal ptr @call_xla(ptr %frame, i64 %function, i64 %size, ptr %a, ptr %b, ptr %c) {
  %args = alloca { i64, ptr, ptr, ptr, ptr }
  %with_size = insertvalue { i64, ptr, ptr, ptr, ptr } zeroinitializer, i64 %size, 0
  %with_a = insertvalue { i64, ptr, ptr, ptr, ptr } %with_size, ptr %a, 2
  %with_b = insertvalue { i64, ptr, ptr, ptr, ptr } %with_a, ptr %b, 3
  %with_c = insertvalue { i64, ptr, ptr, ptr, ptr } %with_b, ptr %c, 4
  store { i64, ptr, ptr, ptr, ptr } %with_c, ptr %args
  %api_at = getelementptr i8, ptr %frame, i64 $FRAME_API
  %api = load ptr, ptr %api_at
  %callee_at = getelementptr i8, ptr %api, i64 %function
  %callee = load ptr, ptr %callee_at
  %error = call ptr %callee(ptr %args)
  ret ptr %error
}

; Invite up to `wanted` threads, this one included. The caller never waits for one to start.
define internal void @invite(ptr %frame, ptr %job, i64 %wanted) {
entry:
  %threads_at = alloca i64
  %context_at = getelementptr i8, ptr %frame, i64 $FRAME_CONTEXT
  %context = load ptr, ptr %context_at
  %owners = getelementptr %Job, ptr %job, i64 0, i32 6
  %no_pool = call ptr @call_xla(ptr %frame, i64 $API_NUM_THREADS, i64 32, ptr %context, ptr %threads_at, ptr null)
  %has_pool = icmp eq ptr %no_pool, null
  br i1 %has_pool, label %head, label %alone
alone:
  %nothing = call ptr @call_xla(ptr %frame, i64 $API_ERROR_DESTROY, i64 24, ptr %no_pool, ptr null, ptr null)
  ret void
head:
  %invited = phi i64 [1, %entry], [%next, %body]
  %threads = load i64, ptr %threads_at
  %limit = call i64 @llvm.smin.i64(i64 %threads, i64 %wanted)
  %more = icmp slt i64 %invited, %limit
  br i1 %more, label %body, label %end
body:
  %before = atomicrmw add ptr %owners, i64 1 monotonic
  %never = call ptr @call_xla(ptr %frame, i64 $API_SCHEDULE, i64 40, ptr %context, ptr @help, ptr %job)
  %next = add i64 %invited, 1
  br label %head
end:
  ret void
}

; An error for XLA to raise, with one of its codes. XLA copies the message.
define ptr @soromox_error(ptr %frame, ptr %message, i64 %code) {
  %field = inttoptr i64 %code to ptr
  %error = call ptr @call_xla(ptr %frame, i64 $API_ERROR_CREATE, i64 28, ptr %message, ptr %field, ptr null)
  ret ptr %error
}

; When a handler is registered, XLA calls it once to ask for its version and its traits.
; This answers such a call, and tells whether it was one.
define i1 @soromox_answer_metadata(ptr %frame) alwaysinline {
entry:
  %extension_at = getelementptr i8, ptr %frame, i64 $FRAME_EXTENSION
  %extension = load ptr, ptr %extension_at
  %plain = icmp eq ptr %extension, null
  br i1 %plain, label %call, label %extended
extended:
  %kind_at = getelementptr i8, ptr %extension, i64 $EXTENSION_TYPE
  %kind = load i32, ptr %kind_at
  %asks_metadata = icmp eq i32 %kind, 1
  br i1 %asks_metadata, label %metadata, label %call
metadata:
  %answer_at = getelementptr i8, ptr %extension, i64 $EXTENSION_METADATA
  %answer = load ptr, ptr %answer_at
  %version = getelementptr i8, ptr %answer, i64 $METADATA_VERSION
  ; The offsets have been held against this XLA's header, so its version is the one to answer with.
  %api_at = getelementptr i8, ptr %frame, i64 $FRAME_API
  %api = load ptr, ptr %api_at
  %major_at = getelementptr i8, ptr %api, i64 $API_MAJOR
  %major = load i32, ptr %major_at
  %minor_at = getelementptr i8, ptr %api, i64 $API_MINOR
  %minor = load i32, ptr %minor_at
  %with_major = insertvalue { i64, ptr, i32, i32 } { i64 24, ptr null, i32 0, i32 0 }, i32 %major, 2
  %with_minor = insertvalue { i64, ptr, i32, i32 } %with_major, i32 %minor, 3
  store { i64, ptr, i32, i32 } %with_minor, ptr %version
  %traits = getelementptr i8, ptr %answer, i64 $METADATA_TRAITS
  store i32 0, ptr %traits
  ret i1 1
call:
  ret i1 0
}

define ptr @soromox_run(ptr %frame, ptr %plan_address) {
entry:
  %own_job = alloca %Job
  %answered = call i1 @soromox_answer_metadata(ptr %frame)
  br i1 %answered, label %success, label %call
call:
  %plan = load %Plan, ptr %plan_address
  %lanes = extractvalue %Plan %plan, 2
  %chunks_worth_a_thread = extractvalue %Plan %plan, 3
  %num_args = extractvalue %Plan %plan, 4
  %ports = extractvalue %Plan %plan, 6
  %plain_rank_at = getelementptr %Port, ptr %ports, i64 %num_args, i32 3
  %plain_rank = load i64, ptr %plain_rank_at
  %results_at = getelementptr i8, ptr %frame, i64 $FRAME_RESULTS
  %results = load ptr, ptr %results_at
  %result = load ptr, ptr %results
  %rank_at = getelementptr i8, ptr %result, i64 $BUFFER_RANK
  %rank = load i64, ptr %rank_at
  %batched = icmp ugt i64 %rank, %plain_rank
  br i1 %batched, label %measure, label %prepare
measure:
  %dims_at = getelementptr i8, ptr %result, i64 $BUFFER_DIMS
  %dims = load ptr, ptr %dims_at
  %members = load i64, ptr %dims
  %spare = sub i64 %lanes, 1
  %rounded = add i64 %members, %spare
  %pieces = udiv i64 %rounded, %lanes
  %worthwhile = udiv i64 %pieces, %chunks_worth_a_thread
  %cores = load i64, ptr @soromox_cores
  %useful = call i64 @llvm.smin.i64(i64 %worthwhile, i64 %cores)
  br label %prepare
prepare:
  %batch = phi i64 [1, %call], [%members, %measure]
  %chunks = phi i64 [1, %call], [%pieces, %measure]
  %wanted = phi i64 [1, %call], [%useful, %measure]
  %parallel = icmp ugt i64 %wanted, 1
  %with_frame = insertvalue %Job { ptr null, ptr null, i64 0, i64 0, i64 0, i64 0, i64 1, i64 0, i64 0, ptr null }, ptr %frame, 0
  %with_plan = insertvalue %Job %with_frame, ptr %plan_address, 1
  %with_batch = insertvalue %Job %with_plan, i64 %batch, 2
  %interrupts_at_start = load atomic i64, ptr @interrupts monotonic, align 8
  %with_interrupts = insertvalue %Job %with_batch, i64 %interrupts_at_start, 8
  %with_chunks = insertvalue %Job %with_interrupts, i64 %chunks, 3
  br i1 %parallel, label %share, label %alone
alone:
  store %Job %with_chunks, ptr %own_job
  br label %start
share:
  %shared_job = call ptr @malloc(i64 80)
  %lock = call ptr @new_lock()
  call void @lock(ptr %lock)
  %with_lock = insertvalue %Job %with_chunks, ptr %lock, 9
  store %Job %with_lock, ptr %shared_job
  call void @invite(ptr %frame, ptr %shared_job, i64 %wanted)
  br label %start
start:
  %job = phi ptr [%own_job, %alone], [%shared_job, %share]
  call void @work(ptr %job)
  br i1 %parallel, label %wait, label %report
wait:
  call void @await(ptr %job, i64 %chunks)
  br label %report
report:
  %failed_at = getelementptr %Job, ptr %job, i64 0, i32 7
  %failed = load i64, ptr %failed_at
  br i1 %parallel, label %leave, label %answer_call
leave:
  call void @release(ptr %job)
  br label %answer_call
answer_call:
  %succeeded = icmp eq i64 %failed, 0
  br i1 %succeeded, label %computed, label %failure
computed:
  %interrupts_at_end = load atomic i64, ptr @interrupts monotonic, align 8
  %undisturbed = icmp eq i64 %interrupts_at_start, %interrupts_at_end
  br i1 %undisturbed, label %success, label %cancel
cancel: ; 1 is the code for a cancelled call
  %cancelled = call ptr @soromox_error(ptr %frame, ptr @interrupted, i64 1)
  ret ptr %cancelled
success:
  ret ptr null
failure: ; 8 is the code for an exhausted resource
  %error = call ptr @soromox_error(ptr %frame, ptr @out_of_memory, i64 8)
  ret ptr %error
}
