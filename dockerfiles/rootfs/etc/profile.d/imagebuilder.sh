# shellcheck shell=sh
# Read by login shells, interactive shells and, through BASH_ENV, bash scripts.

# Debian's /etc/profile starts PATH afresh. Any shell but bash comes here only as a login shell.
case ":$PATH:" in
  *:/opt/env/bin:*) ;;
  *) if [ -z "${BASH_VERSION:-}" ] || eval 'shopt -q login_shell'; then
       PATH=/opt/env/bin:/usr/local/cuda/bin:/usr/local/nvidia/bin:$PATH
     fi ;;
esac

# Loaded on first use, so that it costs other scripts nothing.
conda() {
  # shellcheck source=/dev/null
  . /opt/conda/etc/profile.d/conda.sh && conda "$@"
}
