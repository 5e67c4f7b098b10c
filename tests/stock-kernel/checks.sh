# What must hold for an ordinary user on a stock kernel. `run` runs this beside `trace`, `scripted` and the fixtures
# of tests/fixtures/waiting.
set -e

# expect FILE PATTERN
expect() {
    grep -qE "$2" "$1" || { echo "$1 lacks /$2/:"; cat "$1"; exit 1; }
}

# record NAME ARGUMENT...: leaves NAME.fxt, and what was printed in NAME.out and NAME.log.
record() {
    name=$1
    shift
    as_user trace record --sample -o "$name.fxt" "$@" >"$name.out" 2>"$name.log" || { cat "$name.log"; exit 1; }
}

expect /proc/sys/kernel/perf_event_paranoid 3
expect /proc/sys/kernel/yama/ptrace_scope 1

record cpu -- splits cpu 3000
as_user trace convert cpu.fxt --to folded -o cpu.txt
awk '/compute_both;first/ {a += $NF} /compute_both;second/ {b += $NF} END {print int(100 * a / (a + b))}' cpu.txt >split
echo "the share of 70% came out as $(cat split)%"
expect split '^(6[5-9]|7[0-4])$'

record stuck -- stuck 2000
as_user trace report stuck.fxt --top 30 >stuck.txt
expect stuck.txt 'on_file_lock.*flock.*/tmp/locked'
expect stuck.txt 'on_tcp.*127\.0\.0\.1'
expect stuck.txt 'on_mutex'

for case in 'calls 400' 'signals 5000' 'jobs 3' 'debugger 10'; do
    record unharmed -- unharmed $case
    expect unharmed.out '^unharmed$'
done

as_user stuck 60000 >attached.out &
until grep -qs ready attached.out; do sleep 0.1; done
record attached --duration 500ms --pid "$(cut -d ' ' -f 1 attached.out)"
expect attached.log 'Yama.*ptrace_scope=0'

record all --all --duration 100ms
expect all.log 'for --all, run as root'

# This kernel forgets how a process ended once that is reaped.
as_user trace record --trigger crash -o stopped.fxt -- scripted say=ready park >stopped.out 2>stopped.log &
until grep -qs ready stopped.out; do sleep 0.1; done
killall -TERM scripted
wait $! || true
expect stopped.log 'wrote stopped.fxt'

echo 2 >/proc/sys/kernel/yama/ptrace_scope
record launched -- splits cpu 300
expect launched.log 'CPU samples of splits.*Yama.*ptrace_scope=1'
echo "all checks passed"
