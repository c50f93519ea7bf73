# bash completion for hurray(1) and mount.hurray(8). The words come from each program's own help.

# Offers the words that start like the last one; if there are none, bash offers file names.
_hurray_offer() {
    local word=${COMP_WORDS[COMP_CWORD]} kept=
    [[ $word != *,* ]] || kept=${word%,*},
    mapfile -t COMPREPLY < <(compgen -P "$kept" -W "$*" -- "${word##*,}")
    [[ ${COMPREPLY[0]-} != *= ]] || compopt -o nospace 2>/dev/null
}

# Prints the first column of a table in the help: _hurray_rows HEADING [COMMAND...]
_hurray_rows() {
    "${COMP_WORDS[0]/#\~\//$HOME/}" --help "${@:2}" 2>/dev/null |
        sed -n "/^$1:\$/,/^\$/{/^  [^ ]/{s/^  //; s/  .*//; p}}"
}

_hurray_flags() {
    _hurray_rows "$@" | grep -oE -- '(^| )--?[A-Za-z-]+'
}

_hurray() {
    local word=${COMP_WORDS[COMP_CWORD]} before=("${COMP_WORDS[@]:1:COMP_CWORD-1}") command=()
    [[ ${before[0]-} != help ]] || before=("${before[@]:1}")
    command=("${before[@]:0:1}")
    [[ ${before[0]-} != cache || ${before[1]--} == -* ]] || command+=("${before[1]}")
    if [[ $word == -* ]]; then
        _hurray_offer "$(_hurray_flags Options "${command[@]}")"
    elif [[ ${COMP_WORDS[COMP_CWORD - 1]} == --layout ]]; then
        _hurray_offer row_major column_major
    elif [[ ${COMP_WORDS[COMP_CWORD - 1]} == --rdma ]]; then
        _hurray_offer verbs efa tcp shm
    elif ((${#before[@]} == 0)); then
        _hurray_offer "$(_hurray_rows Commands | cut -d ' ' -f 1 | uniq)"
    elif ((${#before[@]} == 1)); then
        _hurray_offer "$(_hurray_rows Commands "${before[0]}" | cut -d ' ' -f 2)"
    fi
}

_mount_hurray() {
    if [[ ${COMP_WORDS[COMP_CWORD - 1]} == -o ]]; then
        _hurray_offer "$(_hurray_rows Options | sed 's/=[^,]*/=/g; s/,//g')"
    elif [[ ${COMP_WORDS[COMP_CWORD]} == -* ]]; then
        _hurray_offer "$(_hurray_flags Flags)"
    fi
}

complete -o default -F _hurray hurray
complete -o default -F _mount_hurray mount.hurray
