# shellcheck shell=bash
# Completion for sbx. The words come from its --help, so they are never out of date.
_sbx() {
  local current=${COMP_WORDS[COMP_CWORD]} command=("${COMP_WORDS[0]}") pattern
  ((COMP_CWORD > 1)) && command+=("${COMP_WORDS[1]}")
  ((COMP_CWORD > 2)) && [[ ${COMP_WORDS[1]} =~ ^(image|microvm|audit|session|snapshot|volume|policy|incident)$ ]] && command+=("${COMP_WORDS[2]}")
  if [[ $current == -* ]]; then
    pattern='s/^  \(-.,\)\?\(--[a-z-]*\).*/\2/p'
  else
    pattern='/^Subcommands:/,/^$/s/^  \([a-z]*\).*/\1/p'
  fi
  mapfile -t COMPREPLY < <(compgen -W "$("${command[@]}" --help 2>/dev/null | sed -n "$pattern")" -- "$current")
}
complete -o default -F _sbx sbx
