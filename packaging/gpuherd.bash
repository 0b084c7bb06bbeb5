# shellcheck shell=bash
# Commands and options come from --help, so they are never out of date.
_gpuherd() {
  local word=${COMP_WORDS[COMP_CWORD]} choices
  if [[ " ${COMP_WORDS[*]:0:COMP_CWORD} " == *" -- "* ]]; then
    return
  elif ((COMP_CWORD == 1)) && [[ $word != -* ]]; then
    choices=$("${COMP_WORDS[0]}" --help | sed -n 's/^  \([a-z][a-z]*\)  .*/\1/p')
  elif [[ $word == -* ]]; then
    choices=$("${COMP_WORDS[@]:0:COMP_CWORD > 1 ? 2 : 1}" --help 2>/dev/null |
      sed -nE 's/^  (-.,)?(--[a-z-]+).*/\2/p')
  else
    return
  fi
  mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$word")
}
complete -o default -F _gpuherd gpuherd
