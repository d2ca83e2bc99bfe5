#!/bin/bash
# Stands in for Slurm's srun at a site that has no Slurm. It runs one task, on this machine.

# Ends the whole job, since a script would go on after an error and then count as completed.
# The script may outlive the signal, so a file in the attempt's folder tells the site too.
refuse() {
    echo "srun: this site has no Slurm, so it cannot $1" | tee "${0%/*}/../failure" >&2
    kill -TERM 0
    exit 1
}

tasks=${SLURM_NTASKS:-1} output= errors= input= folder=. variables=()
while [[ $1 == -* ]]; do
    word=$1
    shift
    case $word in
        --) break ;;
        --*=*) option=${word%%=*} value=${word#*=} ;;
        -[lukKOsQvXE] | -K[01] | -vv* | --exclusive | --exact | --overlap | --whole | --label | \
            --unbuffered | --kill-on-bad-exit | --no-kill | --overcommit | --oversubscribe | \
            --quiet | --verbose | --preserve-env | --pty | --resv-ports | --propagate | \
            --external-launcher | --disable-status | --contiguous | --spread-job) continue ;;
        # Open MPI asks this, to see whether it could start its ranks through srun.
        --version | -V | --help | -h | --usage) exit 1 ;;
        --multi-prog | --test-only) refuse "heed $word" ;;
        --* | -?) option=$word value=$1 && shift ;;
        *) option=${word:0:2} value=${word:2} ;;
    esac
    case $option in
        -n | --ntasks) tasks=$value is_stated=1 ;;
        --ntasks-per-node | --tasks-per-node) [[ $is_stated ]] || tasks=$value ;;
        -N | --nodes) [[ ${value%%-*} == 1 ]] || refuse "use $value nodes" ;;
        -o | --output) output=$value ;;
        -e | --error) errors=$value ;;
        -i | --input) input=${value/#none//dev/null} ;;
        -D | --chdir) folder=$value ;;
        --export) IFS=, read -r -a variables <<<"$value" ;;
        --container* | --*prolog | --*epilog | --het-group) refuse "heed $option" ;;
    esac
done
((tasks == 1)) || refuse "start $tasks tasks"
(($#)) || refuse "run a step that names no command"

named() {
    local name=$1 pair
    for pair in "j=$SLURM_JOB_ID" "J=$SLURM_JOB_ID.0" "x=$SLURM_JOB_NAME" "N=$SLURMD_NODENAME" \
        "A=${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}" "a=$SLURM_ARRAY_TASK_ID" "u=$USER" t=0 n=0 s=0; do
        name=${name//"%${pair:0:1}"/"${pair:2}"}
    done
    printf %s "$name"
}

cd -- "$folder" || refuse "enter $folder"
for variable in "${variables[@]}"; do [[ $variable == *=* ]] && export -- "$variable"; done
[[ -z $input || $input == all ]] || exec <"$(named "$input")" || refuse "read $input"
[[ -z $output ]] || exec >"$(named "$output")" || refuse "write $output"
[[ -z $output || $errors ]] || exec 2>&1
[[ -z $errors ]] || exec 2>"$(named "$errors")" || refuse "write $errors"
export SLURM_NTASKS=1 SLURM_NPROCS=1
exec -- "$@"
