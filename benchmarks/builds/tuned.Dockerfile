# What an expert writes by hand on the devel base: stages that run side by side, uv, cache mounts, ccache,
# and what changes most often last. It is exported with zstd.
FROM @BASE@ AS python
RUN --mount=type=cache,target=/var/cache/apt --mount=type=cache,target=/var/lib/apt \
    rm -f /etc/apt/apt.conf.d/docker-clean && apt-get update && DEBIAN_FRONTEND=noninteractive \
    apt-get install -y --no-install-recommends -o Dpkg::Options::=--force-unsafe-io bzip2 ccache @APT@
RUN --mount=type=cache,target=/tmp/mamba --mount=source=lists/conda.sh,target=/run/conda.sh \
    --mount=source=lists/uv.sh,target=/run/uv.sh \
    bash /run/conda.sh && bash /run/uv.sh
ENV PATH=/opt/env/bin:$PATH:/opt/tools/bin UV_PYTHON=/opt/env/bin/python UV_LINK_MODE=copy UV_COMPILE_BYTECODE=1

FROM python AS torch
RUN --mount=type=cache,target=/root/.cache/uv --mount=source=lists/torch.txt,target=/run/torch.txt \
    UV_DEFAULT_INDEX=${INDEX_PYPI:-} uv pip install --no-deps -r /run/torch.txt

FROM python AS rest
RUN --mount=type=cache,target=/root/.cache/uv --mount=source=lists/rest.txt,target=/run/rest.txt \
    UV_DEFAULT_INDEX=${INDEX_PYPI:-} uv pip install --no-deps --prefix /out/opt/env -r /run/rest.txt

FROM torch AS deepspeed
RUN --mount=type=cache,target=/root/.cache/uv --mount=source=lists/build.txt,target=/run/build.txt \
    --mount=source=lists/deepspeed.txt,target=/run/deepspeed.txt \
    export UV_DEFAULT_INDEX=${INDEX_PYPI:-} && UV_COMPILE_BYTECODE=0 uv pip install --no-deps -r /run/build.txt && \
    url=$(uv pip compile -q --no-deps --no-binary :all: --format pylock.toml /run/deepspeed.txt | \
      sed -n 's/^sdist = { url = "\([^"]*\)".*/\1/p') && \
    mkdir /src && curl -fsSL "$url" | tar -xz --strip-components 1 -C /src && \
    mkdir -p /cached-cuda/bin && ln -s /usr/local/cuda/{include,lib64} /cached-cuda && \
    printf '#!/bin/sh\nexec ccache /usr/local/cuda/bin/nvcc "$@"\n' >/cached-cuda/bin/nvcc && \
    chmod +x /cached-cuda/bin/nvcc
RUN --mount=type=cache,target=/root/.cache/ccache --mount=source=lists/ops.sh,target=/run/ops.sh \
    . /run/ops.sh && cd /src && \
    PATH=/usr/lib/ccache:$PATH CUDA_HOME=/cached-cuda python setup.py build_ext "-j$(nproc)" bdist_wheel && \
    ccache --show-stats && uv pip install --no-deps --prefix /out/opt/env dist/*.whl

FROM torch
COPY --link --from=deepspeed /out /
COPY --link --from=rest /out /
