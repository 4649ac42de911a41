"""The shells' side.

Each script sends the line on standard input, since it may hold a secret, with a NUL after each part. The
answer's first line says what is wanted, and each further line is an offer. No script evaluates an offer.
"""

_BASH = r"""
_keyhaul() {
    local kind offer
    COMPREPLY=()
    {
        IFS= read -r kind
        while IFS= read -r offer; do COMPREPLY+=("$offer"); done
    } < <(printf '%s\0' "${COMP_LINE:0:COMP_POINT}" "$2" |
        command keyhaul completion bash --answer 2>/dev/null)
    case $kind in
        files) compopt -o default ;;
        folders) compopt -o dirnames ;;
    esac
    return 0
}
complete -F _keyhaul keyhaul
"""

_ZSH = r"""
#compdef keyhaul
_keyhaul() {
    local -a offers expl
    offers=(${(f)"$(printf '%s\0' "${(@Q)words[1,CURRENT-1]}" "${(Q)PREFIX}" |
        command keyhaul completion zsh --answer 2>/dev/null)"})
    local kind=${offers[1]-}
    offers=("${(@)offers[2,-1]}")
    [[ $PREFIX == --*=* ]] && compset -P 1 '*='
    case $kind in
        files) _files ;;
        folders) _files -/ ;;
        options) _describe option offers ;;
        words) _wanted values expl value compadd -a offers ;;
        *) return 1 ;;
    esac
}
if [[ ${zsh_eval_context[-1]} == loadautofunc ]]; then
    _keyhaul "$@"
else
    (( $+functions[compdef] )) || { autoload -Uz compinit && compinit; }
    compdef _keyhaul keyhaul
fi
"""

_FISH = r"""
function __keyhaul_offers
    set -l typed (commandline -ct | string collect)
    set -l plain (string unescape -- "$typed"; or echo "$typed")
    set -l offers (printf '%s\0' (commandline -opc) "$plain" |
        command keyhaul completion fish --answer 2>/dev/null)
    switch "$offers[1]"
        case files
            # A command that fish does not know gets file names.
            complete -C"__keyhaul_files $typed"
        case folders
            complete -C"__keyhaul_files $typed" | string match -- '*/'
        case options words
            string join -- \n $offers[2..]
    end
end
complete -c keyhaul -e
complete -c keyhaul -f -a '(__keyhaul_offers)'
"""

SCRIPTS = {"bash": _BASH.lstrip(), "zsh": _ZSH.lstrip(), "fish": _FISH.lstrip()}
