; Runs a plan's launches on a pool of workers, with no Python between them.
;
; A launch is cut into tasks, and each worker gets a share of neighbouring ones. So from launch to launch a core
; tends to meet the data that its own caches hold. Whoever has finished their share takes what is left of the others'.
; The caller is worker 0. It waits for the tasks, never for the workers, so one that the system has put aside
; holds nobody up unless it has begun a task.
;
; The pool is an array of 64-bit words. Counters that different cores write lie in different cache lines.
;    0  the current launch: function, programs, tasks
;   32  done: the number of its finished tasks
;   48  busy: whether a plan is running
;   64  its arguments
; Behind those, every 16th word is a share: its first task that nobody has taken, and in the upper half its end.

declare void @llvm.x86.sse2.pause()
declare void @llvm.aarch64.hint(i32)
declare i32 @sched_yield()
declare i32 @clock_gettime(i32, ptr)

define internal i64 @microseconds() {
  %time = alloca [2 x i64]
  call i32 @clock_gettime(i32 $clock, ptr %time)
  %seconds = load i64, ptr %time
  %nanoseconds.at = getelementptr i64, ptr %time, i64 1
  %nanoseconds = load i64, ptr %nanoseconds.at
  %whole = mul i64 %seconds, 1000000
  %part = udiv i64 %nanoseconds, 1000
  %sum = add i64 %whole, %part
  ret i64 %sum
}

; Waits a moment. Every 64th time it offers the core to other threads, and returns true.
define internal i1 @relax(i64 %spins) {
  call void @$pause
  %low = and i64 %spins, 63
  %due = icmp eq i64 %low, 63
  br i1 %due, label %yield, label %out
yield:
  call i32 @sched_yield()
  br label %out
out:
  ret i1 %due
}

define internal ptr @share.of(ptr %pool, i64 %worker) {
  %at = getelementptr [16 x i64], ptr %pool, i64 %worker, i64 $shares
  ret ptr %at
}

; Runs tasks of one worker's share until it is empty, and returns how many.
define internal i64 @drain(ptr %pool, i64 %worker, ptr %scratch) {
entry:
  %share.at = call ptr @share.of(ptr %pool, i64 %worker)
  br label %look
look:
  %count = phi i64 [0, %entry], [%count, %claim], [%more, %work]
  %share = load atomic i64, ptr %share.at monotonic, align 8
  %task = and i64 %share, 4294967295
  %end = lshr i64 %share, 32
  %any = icmp ult i64 %task, %end
  br i1 %any, label %claim, label %none
claim:
  %rest = add i64 %share, 1
  %swap = cmpxchg ptr %share.at, i64 %share, i64 %rest acq_rel monotonic
  %won = extractvalue { i64, i1 } %swap, 1
  br i1 %won, label %work, label %look
work:
  ; The launch cannot end before this task does, so its description holds still.
  %launch = load { ptr, i64, i64 }, ptr %pool
  %function = extractvalue { ptr, i64, i64 } %launch, 0
  %programs = extractvalue { ptr, i64, i64 } %launch, 1
  %tasks = extractvalue { ptr, i64, i64 } %launch, 2
  %from.scaled = mul i64 %task, %programs
  %to.scaled = add i64 %from.scaled, %programs
  %from = udiv i64 %from.scaled, %tasks
  %to = udiv i64 %to.scaled, %tasks
  %words = getelementptr i64, ptr %pool, i64 64
  call void %function(ptr %words, i64 %from, i64 %to, ptr %scratch)
  %more = add i64 %count, 1
  br label %look
none:
  ret i64 %count
}

; Drains the shares after a worker's own, in which it has run `own` tasks. It reports them all at the end. Otherwise
; the next launch could begin, and find it in another's share.
define internal void @help(ptr %pool, i64 %worker, i64 %own, ptr %scratch) {
entry:
  br label %next
next:
  %last = phi i64 [%worker, %entry], [%other, %take]
  %count = phi i64 [%own, %entry], [%more, %take]
  %following = add i64 %last, 1
  %other = urem i64 %following, $workers
  %around = icmp eq i64 %other, %worker
  br i1 %around, label %out, label %take
take:
  %taken = call i64 @drain(ptr %pool, i64 %other, ptr %scratch)
  %more = add i64 %count, %taken
  br label %next
out:
  %done.at = getelementptr i64, ptr %pool, i64 32
  atomicrmw add ptr %done.at, i64 %count release
  ret void
}

; A worker's life. It returns, to sleep in Python, after a millisecond in which no plan ran.
define void @work(ptr %pool, i64 %worker, ptr %scratch) {
  %busy.at = getelementptr i64, ptr %pool, i64 48
  br label %awake
awake:
  %since = call i64 @microseconds()
  br label %spin
spin:
  %spins = phi i64 [0, %awake], [%more, %wait], [%more, %idle]
  %own = call i64 @drain(ptr %pool, i64 %worker, ptr %scratch)
  %worked = icmp ne i64 %own, 0
  br i1 %worked, label %help, label %wait
help:
  call void @help(ptr %pool, i64 %worker, i64 %own, ptr %scratch)
  br label %awake
wait:
  %more = add i64 %spins, 1
  %yielded = call i1 @relax(i64 %spins)
  br i1 %yielded, label %look, label %spin
look:
  %busy = load atomic i64, ptr %busy.at monotonic, align 8
  %running = icmp ne i64 %busy, 0
  br i1 %running, label %awake, label %idle
idle:
  %now = call i64 @microseconds()
  %waited = sub i64 %now, %since
  %tired = icmp sgt i64 %waited, 1000
  br i1 %tired, label %sleep, label %spin
sleep:
  ret void
}

define internal void @share(ptr %pool, ptr %function, i64 %programs, i64 %tasks, ptr %scratch) {
entry:
  %done.at = getelementptr i64, ptr %pool, i64 32
  store atomic i64 0, ptr %done.at monotonic, align 8
  %launch.0 = insertvalue { ptr, i64, i64 } poison, ptr %function, 0
  %launch.1 = insertvalue { ptr, i64, i64 } %launch.0, i64 %programs, 1
  %launch = insertvalue { ptr, i64, i64 } %launch.1, i64 %tasks, 2
  store { ptr, i64, i64 } %launch, ptr %pool
  br label %deal
deal:
  %above = phi i64 [$workers, %entry], [%worker, %deal]
  %end = phi i64 [%tasks, %entry], [%first, %deal]
  %worker = sub i64 %above, 1
  ; Rounding up gives the caller a task, however few there are.
  %scaled = mul i64 %worker, %tasks
  %almost = sub i64 $workers, 1
  %raised = add i64 %scaled, %almost
  %first = udiv i64 %raised, $workers
  %upper = shl i64 %end, 32
  %share = or i64 %upper, %first
  %share.at = call ptr @share.of(ptr %pool, i64 %worker)
  store atomic i64 %share, ptr %share.at release, align 8
  %dealt = icmp eq i64 %worker, 0
  br i1 %dealt, label %work, label %deal
work:
  %own = call i64 @drain(ptr %pool, i64 0, ptr %scratch)
  call void @help(ptr %pool, i64 0, i64 %own, ptr %scratch)
  br label %join
join:
  %spins = phi i64 [0, %work], [%more, %wait]
  %done = load atomic i64, ptr %done.at acquire, align 8
  %finished = icmp eq i64 %done, %tasks
  br i1 %finished, label %out, label %wait
wait:
  %more = add i64 %spins, 1
  call i1 @relax(i64 %spins)
  br label %join
out:
  ret void
}

; Runs commands until a null one. A command is a function, its programs, its tasks, its number of words, and
; for each word an entry of `table` and a number to add. After 100 ms it stops early, so that Python can
; handle signals, and returns the command to go on from. If Ctrl-C has cut it short, it returns $stopped.
define ptr @execute(ptr %pool, ptr %commands, ptr %table, ptr %scratch) {
entry:
  %busy.at = getelementptr i64, ptr %pool, i64 48
  %words = getelementptr i64, ptr %pool, i64 64
  store atomic i64 1, ptr %busy.at monotonic, align 8
  %report.entry = getelementptr i64, ptr %table, i64 $report
  %report.at = load ptr, ptr %report.entry
  %stop.at = getelementptr i64, ptr %report.at, i64 $stop
  call void @listen(ptr %stop.at)
  %began = call i64 @microseconds()
  br label %fetch
fetch:
  %command = phi ptr [%commands, %entry], [%following, %clock]
  %head = load { ptr, i64, i64, i64 }, ptr %command
  %function = extractvalue { ptr, i64, i64, i64 } %head, 0
  %programs = extractvalue { ptr, i64, i64, i64 } %head, 1
  %tasks = extractvalue { ptr, i64, i64, i64 } %head, 2
  %count = extractvalue { ptr, i64, i64, i64 } %head, 3
  %pairs = getelementptr i64, ptr %command, i64 4
  br label %bind
bind:
  %i = phi i64 [0, %fetch], [%i.next, %bind]
  %entry.at = getelementptr [2 x i64], ptr %pairs, i64 %i, i64 0
  %addend.at = getelementptr [2 x i64], ptr %pairs, i64 %i, i64 1
  %which = load i64, ptr %entry.at
  %addend = load i64, ptr %addend.at
  %base.at = getelementptr i64, ptr %table, i64 %which
  %base = load i64, ptr %base.at
  %word = add i64 %base, %addend
  %word.at = getelementptr i64, ptr %words, i64 %i
  store i64 %word, ptr %word.at
  %i.next = add i64 %i, 1
  %unbound = icmp ult i64 %i.next, %count
  br i1 %unbound, label %bind, label %launch
launch:
  %alone = icmp eq i64 %tasks, 1
  br i1 %alone, label %here, label %everywhere
here:
  call void %function(ptr %words, i64 0, i64 %programs, ptr %scratch)
  br label %advance
everywhere:
  call void @share(ptr %pool, ptr %function, i64 %programs, i64 %tasks, ptr %scratch)
  br label %advance
advance:
  %following = getelementptr [2 x i64], ptr %pairs, i64 %count
  %next.function = load ptr, ptr %following
  %last = icmp eq ptr %next.function, null
  ; After a failed check nothing more runs, so a training step with a bad label leaves the weights alone.
  %failure = load i64, ptr %report.at
  %failed = icmp ne i64 %failure, 0
  %stop = or i1 %last, %failed
  br i1 %stop, label %out, label %clock
clock:
  %now = call i64 @microseconds()
  %elapsed = sub i64 %now, %began
  %long = icmp sgt i64 %elapsed, 100000
  br i1 %long, label %out, label %fetch
out:
  %resume = phi ptr [null, %advance], [%following, %clock]
  store atomic i64 0, ptr %busy.at monotonic, align 8
  %heard = call i1 @heard(ptr %stop.at)
  %result = select i1 %heard, ptr inttoptr (i64 $stopped to ptr), ptr %resume
  ret ptr %result
}
