# shellcheck shell=sh
# Read by login shells, interactive shells and, through BASH_ENV, bash scripts.

# `su -` starts PATH afresh. Any shell but bash comes here only as a login shell.
case ":$PATH:" in
  *:/opt/env/bin:*) ;;
  *) if [ -z "${BASH_VERSION:-}" ] || eval 'shopt -q login_shell'; then
       PATH=/opt/env/bin:/usr/local/cuda/bin:/usr/local/nvidia/bin:$PATH
     fi ;;
esac

# Where pip and uv put the programs of a user who cannot write to /opt/env, as the entrypoint has it.
if [ ! -w /opt/env/bin ] && [ -z "${PYTHONNOUSERSITE:-}" ]; then
  case ":$PATH:" in
    */.local/bin:*) ;;
    *) if [ -w "${HOME:-}" ]; then
         PATH=$PATH:$HOME/.local/bin
       else
         PATH=$PATH:/tmp/imagebuilder-$(/usr/bin/id -u)/home/.local/bin
       fi ;;
  esac
fi

# Loaded on first use, so that it costs other scripts nothing.
conda() {
  # shellcheck source=/dev/null
  . /opt/conda/etc/profile.d/conda.sh && conda "$@"
}
