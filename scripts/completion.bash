# bash completion for hurray(1) and mount.hurray(8)

# Offers the words that start like the last one; if there are none, bash offers file names.
_hurray_offer() {
    local word=${COMP_WORDS[COMP_CWORD]} kept=
    [[ $word != *,* ]] || kept=${word%,*},
    mapfile -t COMPREPLY < <(compgen -P "$kept" -W "$*" -- "${word##*,}")
    [[ ${COMPREPLY[0]-} != *= ]] || compopt -o nospace 2>/dev/null
}

_hurray() {
    local source='--permissive --max-depth --timeout --cache-dir --cache-size --offline --keys
        --ca --cert --key --psk-file --token-file'
    if ((COMP_CWORD == 1)); then
        _hurray_offer ls verify pack serve get put rm cache --help --version
    elif [[ ${COMP_WORDS[COMP_CWORD - 1]} == --layout ]]; then
        _hurray_offer row_major column_major
    elif [[ $COMP_CWORD == 2 && ${COMP_WORDS[1]} == cache && ${COMP_WORDS[2]} != -* ]]; then
        _hurray_offer fetch prune
    elif [[ ${COMP_WORDS[COMP_CWORD]} == -* ]]; then
        case ${COMP_WORDS[1]} in
        pack) _hurray_offer --output --stream --zstd --group --exclude "${source#--permissive}" ;;
        ls | cache) _hurray_offer --json "$source" ;;
        get) _hurray_offer --output --layout --parallel "$source" ;;
        put) _hurray_offer --exclude "$source" ;;
        serve)
            _hurray_offer --listen --store --store-limit --client-ca --insecure \
                --max-connections --max-held --transcode-limit --metrics "$source"
            ;;
        *) _hurray_offer "$source" ;;
        esac
    fi
}

_mount_hurray() {
    if [[ ${COMP_WORDS[COMP_CWORD - 1]} == -o ]]; then
        _hurray_offer view= io= readahead= verify permissive max_depth= follow remount keep= \
            allow_other uid= gid= umask= auto_unmount cache_dir= cache_size= preload offline \
            foreground timeout= keys= ca= cert= key= psk_file= token_file=
    elif [[ ${COMP_WORDS[COMP_CWORD]} == -* ]]; then
        _hurray_offer -o -f -s -v -N --foreground --help --version
    fi
}

complete -o default -F _hurray hurray
complete -o default -F _mount_hurray mount.hurray
