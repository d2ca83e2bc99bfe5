#!/bin/bash
# A pilot of peergrid: it holds its nodes, and runs one command if its site tells it to.
# It starts that command only before the time in `until`. From then on it needs nothing more from
# its site: the command runs to its end, or to its time limit by this node's own clock.
#
# The two talk only through files in its folder. Times are hundredths of a second, and moments count
# from the node's boot.
#   The site writes sent, taken (by which attempt), spare, command, outputs, limits, until, stop.
#   The pilot writes began, beat (its clock), stdout, stderr and status.

patience=$1 lease=$2 margin=$3 pause=$4
# A job that was requeued finds `began`, so no command runs twice.
[[ -f ../pilot.sh ]] && mkdir began || exit 1
# This reserves room for its status, in case the command uses up the quota.
printf '%80s\n' "" >status || exit 1

tick() {
    read -r now _ </proc/uptime
    now=$((10#${now/./}))
}

# Writes the heartbeat and prints the orders. A shared disk can hang, so this runs apart from the
# loop that keeps the time.
relay() {
    trap '' TERM
    while tick; do
        echo "$now" >beat.new && mv -f beat.new beat
        if [[ -e sent ]]; then
            echo $(cat spare limits until stop 2>/dev/null) ">" || exit
        fi
        if [[ -e stdout ]]; then sleep "$pause"; else sleep 0.2; fi
    done
}

# Kills the command if the pilot dies, or says nothing for the time that it last said was left.
guard() {
    trap '' TERM
    exec </dev/fd/4 3<&- 4>&-
    read -r group left || exit
    while read -r -t "$left" left; do :; done
    kill -KILL -- "-$group"
}

# Waits a moment for orders. `last` is when the command must be dead.
listen() {
    local more word
    read -r -t 0.1 -u 3 more
    (($? == 1)) && sleep 0.1
    tick
    line+=$more # The wait may end within a line.
    if [[ $line == *">" ]]; then
        for word in $line; do
            [[ $word =~ ^(limit|grace|until|stop|most|spare)=([0-9a-z]+)$ ]] &&
                printf -v "${BASH_REMATCH[1]}" %s "${BASH_REMATCH[2]}"
        done
        line=
        # A pilot that cannot read its orders must not outlast them: one may be an order to stop.
        blind=$((now + lease))
        bound=${over:-$until}
        last=$((bound && bound < blind ? bound : blind))
        [[ $job ]] && time_left >&4
    fi
}

# srun answers SIGTERM by killing its tasks. So it is left out, and Slurm signals the tasks.
ask_to_stop() {
    local file stat others=() has_srun=
    for file in /proc/[0-9]*/stat; do
        read -r stat 2>/dev/null <"$file" || continue
        [[ $stat =~ ^([0-9]+)\ \((.*)\)\ .\ [0-9]+\ $job\  ]] || continue
        if [[ ${BASH_REMATCH[2]} == srun ]]; then has_srun=1; else others+=("${BASH_REMATCH[1]}"); fi
    done
    [[ $has_srun ]] || others=("-$job")
    # This reaches every step but the batch script. The controller may be slow to answer.
    [[ $SLURM_JOB_ID && $why != signalled ]] && scancel --signal=TERM "$SLURM_JOB_ID" &
    kill -TERM -- "${others[@]}"
    kill -CONT -- "-$job"
}

time_left() {
    local left=$((last > now ? last - now : 1))
    printf '%d.%02d\n' $((left / 100)) $((left % 100))
}

finish() {
    kill -KILL "$relay"
    echo "$* $(date +%s%6N)" 1<>status
    exit
}

# The batch system passes on the login's variables, which must not be taken for our own.
unset now line why job limit grace until stop most spare blind last bound over
trap 'why=${why:-signalled}' TERM
exec 3< <(relay)
relay=$!
tick
born=$now last=$((now + lease))

while listen; ((!until || !limit)) && [[ -z $why$stop ]]; do
    ((now >= last || now >= born + ${spare:-$patience})) && break
done
[[ $spare ]] && ((now >= born + spare)) && finish late - -
[[ $why$stop ]] || ((!until || !limit || now + margin >= last)) && finish unused - -

# With job control, the guard and the command each get a process group.
set -m
exec 4<> <(:)
guard &
started=$(date +%s%6N) began=$now
over=$((began + limit + grace + 50))
last=$((over < blind ? over : blind))
(
    echo "$BASHPID $(time_left)" >&4
    exec "$BASH" ./command </dev/null >stdout 2>stderr 3<&- 4>&-
) &
job=$!

while listen; [[ -z $why ]] && kill -0 "$job" 2>/dev/null; do
    if [[ $stop ]]; then
        why=$stop
    elif ((now >= began + limit)); then
        why=timeout
    elif ((now + 30 + (grace < 2 * margin ? grace : 2 * margin) >= last)); then
        why=expired
    fi
    [[ $why ]] && break
done

if [[ $why ]]; then
    asked=$now
    ask_to_stop
    while kill -0 -- "-$job" && ((now + 30 < last)); do
        ((now < asked + grace && now < asked + ${most:-$grace})) || break
        listen
    done
fi
kill -KILL -- "-$job"
wait "$job"
code=$?
# After a suspension, the guard may have come first.
((code == 137 && now >= over)) && why=${why:-timeout}
((code == 137 && now >= last)) && why=${why:-expired}
finish "${why:-exit}" "$code" "$started"
