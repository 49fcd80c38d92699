# shellcheck shell=bash
# Completion for sbx. The words come from its --help and from the daemon, so they are never out of date.

# The first column of a table.
_sbx_column() { "$@" 2>/dev/null | awk 'NR > 1 { print $1 }'; }

# The ids and names of snapshots.
_sbx_snapshots() {
  "$1" snapshot list 2>/dev/null |
    awk -F '  +' 'NR > 1 { print $1 } NR > 1 && $2 != "none" { gsub(", ", "\n", $2); print $2 }'
}

# _sbx_choices SBX COMMAND PREVIOUS_WORD: what can come next, other than an option or a file.
_sbx_choices() {
  local sbx=$1 command=$2 previous=$3
  case $previous in
    --policy) _sbx_column "$sbx" policy list ;;
    --from) _sbx_snapshots "$sbx" ;;
    --image) _sbx_column "$sbx" image list ;;
    --json | [!-]*)
      case $command in
        cancel) _sbx_column "$sbx" ps ;;
        delete | logs | wait | 'audit show') _sbx_column "$sbx" ps --all ;;
        'policy show') _sbx_column "$sbx" policy list ;;
        'snapshot rm' | 'snapshot export') _sbx_snapshots "$sbx" ;;
        'session '*)
          if [[ $previous =~ ^(run|exec|shell|forward|snapshot|restore|fork|close|--json)$ && $command != *open ]]; then
            _sbx_column "$sbx" session list
          elif [[ $command == *restore ]]; then
            _sbx_snapshots "$sbx"
          fi
          ;;
        *) [[ $command =~ ^image\ (rm|inspect|verify|export|lock|sbom|scan)$ ]] && _sbx_column "$sbx" image list ;;
      esac
      ;;
  esac
}

_sbx() {
  local sbx=${COMP_WORDS[0]} current=${COMP_WORDS[COMP_CWORD]} command=() subcommands word choice
  # What follows "--" is the job's.
  [[ " ${COMP_WORDS[*]:0:COMP_CWORD} " == *' -- '* ]] && return
  for word in "${COMP_WORDS[@]:1:COMP_CWORD}"; do
    subcommands=$("$sbx" "${command[@]}" --help 2>/dev/null | sed -n '/^Subcommands:/,/^$/s/^  \([a-z]\+\).*/\1/p')
    if ((${#command[@]} + 1 == COMP_CWORD)) || ! grep -qxFe "$word" <<<"$subcommands"; then break; fi
    command+=("$word")
  done
  COMPREPLY=()
  # Not with compgen, which would expand what a name holds.
  while IFS= read -r choice; do
    [[ $choice && $choice == "$current"* ]] && COMPREPLY+=("$(printf %q "$choice")")
  done < <(
    if [[ $current == -* ]]; then
      "$sbx" "${command[@]}" --help 2>/dev/null | sed -n 's/^  \(-.,\)\?\(--[a-z0-9-]*\).*/\2/p'
    elif [[ $subcommands ]]; then
      echo "$subcommands"
    else
      _sbx_choices "$sbx" "${command[*]}" "${COMP_WORDS[COMP_CWORD - 1]}"
    fi
  )
  return 0
}
complete -o default -F _sbx sbx
