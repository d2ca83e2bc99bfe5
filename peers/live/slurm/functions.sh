# What a site does on its cluster's login node. These come before every script.

unset CDPATH # or cd prints

# Runs a command, and prints its answer between marks: first the name, and last the exit code.
step() {
    echo "@@ $1"
    shift
    "$@" 2>&1 </dev/null
    local code=$?
    printf '\n@@ %d\n' $code
    return $code
}

# The rest run in the site's folder. This uses only builtins, since there may be thousands.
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

# From descriptor 5. The limits come last, and say that all is there.
unpack() {
    rm -rf work && tar --extract --file=- --no-same-owner --touch <&5 && put . limits "$1"
}

archive() {
    LC_ALL=C tar --create --file=- --dereference --hard-dereference --no-recursion \
        --ignore-failed-read "$@"
}

# Puts the logs in a folder. Of a long one, it keeps so many bytes of the start, and of the end.
copy_logs() {
    local to=$1 start=$2 end=$3
    : >"$to/remarks" || return
    for name in stdout stderr; do
        : >"$to/$name" || return
        [[ -f $name ]] || continue
        left_out=$(($(wc -c <$name) - start - end))
        head -c $((left_out > 0 ? start : start + end)) $name >"$to/$name" || return
        ((left_out > 0 && end)) || continue
        printf '\n[%d bytes left out]\n' $left_out >>"$to/$name"
        tail -c "$end" $name >>"$to/$name" || return
        echo "$left_out bytes were left out of the middle of its $name" >>"$to/remarks"
    done
    return 0
}

# Lists the outputs that a folder lacks on descriptor 6. Of `work`, it prints all that they hold.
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
        ((${#found[@]})) || printf '%s\0' "$pattern" >&6
        [[ $folder == ./work ]] || continue
        # Unlike tar, find knows a link to a folder that it is in.
        for name in "${found[@]}"; do
            if [[ -d $name ]]; then
                LC_ALL=C find -L "./$name" -printf 'work/%p\0'
            else
                printf 'work/%s\0' "$name"
            fi
        done
    done
)

# A job may have used up the quota, and a login node's own disk may be full too.
scratch() {
    mktemp -d 2>/dev/null || mktemp -d back.XXXXXX
}

# In a pilot's folder, these two print an archive. The file `outputs` calls find_outputs for its job.
send_logs() {
    back=$(scratch) || return
    copy_logs "$back" "$1" 0 && archive -C "$back" stdout stderr
    rm -rf "$back"
}

send_result() {
    back=$(scratch) || return
    copy_logs "$back" "$1" "$2" && : >"$back/missing" &&
        source ./outputs 6>"$back/missing" |
        archive --null --files-from=- -C "$back" stdout stderr remarks missing
    rm -rf "$back"
}
