# The functions that a site runs on its cluster's login node. shell.py sends them before each script.

unset CDPATH # With it, cd would print.

# Runs a command, and prints its answer between marks: first the name, and last the exit code.
step() {
    echo "@@ $1"
    shift
    "$@" 2>&1 </dev/null
    local code=$?
    printf '\n@@ %d\n' $code
    return $code
}

# The functions below run in the site's folder, or in a pilot's.

# Prints the time, and a line for each pilot. The loop uses only builtins, as there may be thousands.
list_folders() {
    date +%s%6N
    for name in *-*/; do
        [[ -d $name ]] || continue
        sent= began= staged= beat= taken= status= stop=
        [[ -e $name/sent ]] && sent=1
        [[ -e $name/began ]] && began=1
        [[ -e $name/limits ]] && staged=1
        for file in beat taken status stop; do
            [[ -e $name/$file ]] && read -r $file <"$name/$file"
        done
        echo "${name%/}|$sent|$began|$staged|$beat|$taken|$status|$stop"
    done
}

remove() {
    chmod -R u+rwX -- "$@"
    rm -rf -- "$@"
} 2>/dev/null

# Writes a pilot's file in one step. A folder that is gone is no failure.
put() {
    [[ -d $1 ]] || return 0
    echo "$3" >"$1/$2.$$" && mv -f "$1/$2.$$" "$1/$2"
}

# Tells every pilot that has an attempt to stop, unless it has been told already.
stop_all() {
    for name in *-*/; do
        [[ -e $name/taken && ! -e $name/stop ]] && put "$name" stop "$1"
    done
}

# Enters a pilot's folder, if it is this attempt's or nobody's yet, and says how long it may wait.
take() {
    cd "$1" && (set -C; echo "$2" >taken || [[ $(<taken) == "$2" ]]) || return
    put . spare "$3" || true
}

# Lists what is in `work`, with the mode, size and times by which a change can be seen.
list_work() (
    cd work && LC_ALL=C find . -mindepth 1 -maxdepth $((${deepest:-999} + 1)) \
        -type d -printf '%m %P\0' -o -printf '%m,%s,%T@,%C@ %P\0'
)

# Unpacks the archive on descriptor 5. The file `limits` is written last, and shows that all is there.
unpack() {
    remove work
    mkdir work && tar --extract --file=- --no-same-owner --same-permissions \
        --warning=no-timestamp <&5 && list_work >given && put . limits "$1"
}

# Prints $3 bytes of the file $1 from the offset $2, in base64.
piece() {
    tail -c "+$(($2 + 1))" -- "$1" | head -c "$3" | base64
} 2>/dev/null

# Prints what was made or changed in `work`. The inputs are listed twice, so a line that
# appears only once is of a new or changed file.
find_changes() {
    { cat given given; list_work; } | LC_ALL=C sort -z | LC_ALL=C uniq -zu |
        LC_ALL=C sed -z 's,^[^ ]* ,work/,'
}

# Reports the outputs that a folder lacks. If the folder is `work`, it also prints their files.
# An output is a name if there is such a file, and otherwise a pattern.
find_outputs() (
    shopt -s globstar nullglob
    IFS=
    cd -- "$1" 2>/dev/null
    is_lost=$? folder=$1
    shift
    for pattern; do
        found=()
        if ((is_lost)); then
            :
        elif [[ -e $pattern ]]; then
            found=("$pattern")
        else
            for name in $pattern; do [[ -e $name ]] && found+=("$name"); done
        fi
        ((${#found[@]})) || echo "@@ missing $(printf %s "$pattern" | base64 -w0)" >&2
        [[ $folder == ./work ]] || continue
        # Unlike tar, find notices a link to a folder that contains the link.
        for name in "${found[@]}"; do
            if [[ -d $name ]]; then
                LC_ALL=C find -L "./$name" -printf 'work/%p\0'
            else
                printf 'work/%s\0' "$name"
            fi
        done
    done
)

# Prints an archive of the logs and a folder's outputs. It follows links only for named outputs.
# It needs no room on the cluster, where the job may have used up the quota.
send_result() {
    local links=()
    (($# > 1)) && links=(--dereference)
    for name in stdout stderr; do
        [[ -f $name ]] && (($(wc -c <$name) > longest)) && truncate -s "$longest" $name &&
            : >$name.cut
    done
    {
        for name in node failure std{out,err}{,.cut}; do [[ -f $name ]] && printf '%s\0' $name; done
        if (($# > 1)); then find_outputs "$@"; else find_changes; fi
    } | LC_ALL=C tar --create --file=- "${links[@]}" --hard-dereference --no-recursion \
        --ignore-failed-read --null --files-from=-
    (($? < 2)) && echo "@@ sent" >&2
}

# Runs a pilot's file `outputs`, which calls send_result. Older versions wrote find_outputs there.
send_from() {
    [[ -f $1/outputs ]] || { echo "@@ gone" >&2; return; }
    cd "$1" && eval "$(sed '1s/^find_outputs /send_result /' outputs)"
}
