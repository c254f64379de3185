# What an expert writes by hand on the devel base: stages that run side by side, uv, cache mounts, ccache,
# and what changes most often last. It is exported with zstd, and its cache to a registry with all stages.
{# The benchmark fills this in with Jinja. #}
{% set apt_install %}
--mount=type=cache,target=/var/cache/apt --mount=type=cache,target=/var/lib/apt \
    rm -f /etc/apt/apt.conf.d/docker-clean && apt-get update && DEBIAN_FRONTEND=noninteractive \
    apt-get install -y --no-install-recommends -o Dpkg::Options::=--force-unsafe-io
{%- endset %}
FROM {{ base }} AS python
RUN {{ online }} {{ apt_install }} bzip2 ccache {{ usual_apt | join(" ") }}
RUN {{ online }} --mount=type=cache,target=/tmp/mamba {{ list("conda.sh") }} {{ list("uv.sh") }} \
    bash /run/conda.sh && bash /run/uv.sh
ENV PATH=/opt/env/bin:$PATH:/opt/tools/bin UV_PYTHON=/opt/env/bin/python UV_LINK_MODE=copy UV_COMPILE_BYTECODE=1

FROM python AS torch
RUN {{ online }} --mount=type=cache,target=/root/.cache/uv {{ list("torch.txt") }} \
    UV_DEFAULT_INDEX=${INDEX_PYPI:-} uv pip install --no-deps -r /run/torch.txt

FROM python AS rest
RUN {{ online }} --mount=type=cache,target=/root/.cache/uv {{ list("rest.txt") }} \
    UV_DEFAULT_INDEX=${INDEX_PYPI:-} uv pip install --no-deps --prefix /out/opt/env -r /run/rest.txt

{% if deepspeed %}
FROM torch AS deepspeed
RUN {{ online }} --mount=type=cache,target=/root/.cache/uv {{ list("build.txt") }} {{ list("deepspeed.txt") }} \
    export UV_DEFAULT_INDEX=${INDEX_PYPI:-} && UV_COMPILE_BYTECODE=0 uv pip install --no-deps -r /run/build.txt && \
    url=$(uv pip compile -q --no-deps --no-binary :all: --format pylock.toml /run/deepspeed.txt | \
      sed -n 's/^sdist = { url = "\([^"]*\)".*/\1/p') && \
    mkdir /src && curl -fsSL "$url" | tar -xz --strip-components 1 -C /src && \
    mkdir -p /cached-cuda/bin && ln -s /usr/local/cuda/{include,lib64} /cached-cuda && \
    printf '#!/bin/sh\nexec ccache /usr/local/cuda/bin/nvcc "$@"\n' >/cached-cuda/bin/nvcc && \
    chmod +x /cached-cuda/bin/nvcc
RUN {{ online }} --mount=type=cache,target=/root/.cache/ccache {{ list("ops.sh") }} \
    . /run/ops.sh && cd /src && \
    PATH=/usr/lib/ccache:$PATH CUDA_HOME=/cached-cuda python setup.py build_ext "-j$(nproc)" bdist_wheel && \
    ccache --show-stats && uv pip install --no-deps --prefix /out/opt/env dist/*.whl
{% endif %}

FROM torch
{% if stack.apt %}
# The team's own OS packages come late, so that one more rebuilds no stage.
RUN {{ online }} {{ apt_install }} {{ stack.apt | join(" ") }}
{% endif %}
# Under a step, linked layers would have to be merged with all those below them.
{% for stage in ["deepspeed"] * deepspeed + ["rest"] %}
COPY {{ "" if stack.run else "--link" }} --from={{ stage }} /out /
{% endfor %}
{% for step in stack.run %}
COPY app /opt/app
RUN ["/bin/sh", "-c", {{ step | tojson }}]
{% endfor %}
