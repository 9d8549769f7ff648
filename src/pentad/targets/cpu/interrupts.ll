; The native half of `interrupts.py`.
;
; The report's word STOP is 1 while the main thread runs a plan, and otherwise 0. Ctrl-C turns a 1 into -1.
; Only the main thread gets a KeyboardInterrupt, so no other's plan may be cut short.

declare i64 @pthread_self()

; The main thread, the address of the word, and the handler that ours stands in front of.
@listener = global { i64, ptr, ptr } zeroinitializer

define void @on_interrupt(i32 %signal) {
  %listener = load { i64, ptr, ptr }, ptr @listener
  %stop.at = extractvalue { i64, ptr, ptr } %listener, 1
  %usual = extractvalue { i64, ptr, ptr } %listener, 2
  call void %usual(i32 %signal)
  cmpxchg ptr %stop.at, i64 1, i64 -1 seq_cst monotonic
  ret void
}

define internal void @listen(ptr %stop.at) {
  %main = load i64, ptr @listener
  %self = call i64 @pthread_self()
  %same = icmp eq i64 %main, %self
  %word = zext i1 %same to i64
  store atomic i64 %word, ptr %stop.at monotonic, align 8
  ret void
}

; Ends the listening, and tells whether kernels may have stopped early.
define internal i1 @heard(ptr %stop.at) {
  %word = atomicrmw xchg ptr %stop.at, i64 0 acq_rel
  %stopped = icmp slt i64 %word, 0
  ret i1 %stopped
}
