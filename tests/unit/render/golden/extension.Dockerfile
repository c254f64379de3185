# llm-train-cuda13.0.2-py3.12-torch2.14.1-cu130-ds0.20.4-sm80.90.100-ubuntu24.04, written by imagebuilder.
# Needs BuildKit or Podman 5.6, which sees a change in a mounted file only under an explicit `type=bind`.
# Optional secrets: `site` (mirrors and proxies, as shell variables), `ca` (a CA bundle), and `public-ca`
# (a bundle that serves only a base without any).
#
# The stages, each after those that it needs:
#   base                   The image to start from
#   os                     OS packages
#   toolbox                A shell and tools from conda-forge
#   tools                  Installers, of which only uv reaches the image
#   uv                     uv
#   conda                  conda itself
#   python                 Python and the stack's conda packages
#   installer              The installers, with the image's Python
#   wheels-cublas          nvidia-cublas 13.1.1.3
#   wheels-cudnn           nvidia-cudnn-cu13 9.24.0.43
#   wheels-nccl            nvidia-nccl-cu13 2.30.7
#   wheels-nvidia          nvidia-cufft 12.0.0.61 and 11 more
#   wheels-triton          triton 3.8.0
#   wheels-torch           torch 2.14.1
#   wheel-cuda-bindings    cuda-bindings 13.5.1
#   wheel-numpy            numpy 2.6.0
#   wheel-pandas           pandas 3.1.2
#   wheel-pillow           pillow 13.0.0
#   wheel-pyarrow          pyarrow 27.0.0
#   wheel-sympy            sympy 1.14.0
#   wheel-torchvision      torchvision 0.29.1
#   wheel-transformers     transformers 5.27.1
#   wheels-small-1         pip 26.3.1 and 11 more
#   wheels-small-2         hf-xet 1.8.2 and 18 more
#   wheels-small-3         regex 2026.12.32 and 13 more
#   wheels-small-4         pydantic-core 2.50.5 and 8 more
#   reusable               Modules compiled before, from `--build-context reusable=DIR`
#   restore                Those modules, into the builder's store
#   build-requirements     Wheels for compiling
#   compiler               Everything that compiling needs
#   source-causal-conv1d   The source of causal-conv1d
#   compile-causal-conv1d  causal-conv1d 1.6.0, from source
#   built-causal-conv1d    causal-conv1d, installed
#   source-deepspeed       The source of deepspeed
#   compile-deepspeed      deepspeed 0.20.4: async_io, cpu_adagrad, cpu_adam, cpu_lion, fused_adam, fused_lamb, fused_lion, pin_memory, quantizer, utils
#   built-deepspeed        deepspeed, installed
#   built                  All that was compiled
#   modules                The compiled modules, for `--target modules --output DIR`
#   wheels                 The compiled wheels, for `--target wheels --output DIR`
#   downloads              The layers that need no compiler, to be made first
#   about                  What the image says about itself, and the programs that check it
#   foundation             What rarely changes; it is exported while compilers run
#   large-packages         With what was compiled, and the large wheels
#   packages               With the other wheels
#   image                  The image
ARG BASE_IMAGE=nvidia/cuda:13.0.2-cudnn-devel-ubuntu24.04

# The image to start from
FROM ${BASE_IMAGE} AS base

# OS packages
FROM base AS os
# What they change is exported, to become a layer above the big ones.
RUN --mount=type=secret,id=site --mount=type=secret,id=ca --mount=type=secret,id=public-ca \
    --mount=type=bind,source=build/site,target=/run/site \
    /run/site/with-site /run/site/export-changes /run/site/install-apt --secure \
      build-essential \
      ca-certificates \
      curl \
      git \
      ibverbs-providers \
      ibverbs-utils \
      iproute2 \
      libaio-dev \
      libnss-wrapper \
      ninja-build \
      openssh-client \
      openssh-server \
      pdsh \
      pkg-config \
      procps \
      rdma-core \
      tini

# A shell and tools from conda-forge
FROM base AS toolbox
RUN --mount=type=secret,id=site --mount=type=secret,id=ca --mount=type=secret,id=public-ca \
    --mount=type=bind,source=build/site,target=/run/site \
    --mount=type=bind,source=build/fetch,target=/run/fetch \
    --mount=type=bind,source=build/toolbox,target=/run/toolbox \
    /run/site/with-site /run/toolbox/make-toolbox

# Installers, of which only uv reaches the image
#   _openmp_mutex==4.5 libgcc==16.2.0 libgomp==16.2.0 liblzma==5.8.3 libstdcxx==16.2.0 libzlib==1.3.2
#   micromamba==2.9.0 uv==0.12.21 zstd==1.5.7
FROM scratch AS tools
# The same files on any base, so what follows stays cached.
COPY --from=toolbox /out /
ENV PATH=/opt/build:/usr/bin \
    CURL_CA_BUNDLE=/etc/ssl/certs/ca-certificates.crt \
    WHEEL_PLATFORM=x86_64-manylinux_2_40
COPY build/site/with-site build/site/public-sources build/fetch/ /opt/build/
RUN --mount=type=secret,id=site --mount=type=secret,id=ca \
    --mount=type=bind,source=pins/tools.txt,target=/pins \
    with-site install-conda /pins /opt/tools

# uv
FROM tools AS uv
RUN --network=none \
    --mount=type=bind,source=build/uv-layer,target=/run/uv-layer \
    /run/uv-layer

# conda itself
#   _openmp_mutex==4.5 _python_abi3_support==1.0 annotated-types==0.8.0 anyio==4.15.1 archspec==0.2.6
#   backports.zstd==1.8.0 boltons==26.2.0 brotli-python==1.2.1 bzip2==1.0.8 c-ares==1.34.8
#   ca-certificates==2026.10.18 cached-property==2.0.1 cached_property==2.0.1 certifi==2026.10.18
#   charset-normalizer==3.5.2 colorama==0.4.6 conda==26.7.3 conda-index==0.13.0 conda-libmamba-solver==26.7.0
#   conda-lockfiles==0.2.2 conda-package-handling==2.6.0 conda-package-streaming==0.13.0 conda-pypi==0.13.0
#   conda-rattler-solver==0.2.0 conda-self==0.3.0 cpp-expected==1.3.1 cpython==3.12.15 distro==1.9.0
#   fmt==12.1.0 frozendict==2.4.7 h11==0.16.0 h2==4.4.1 hpack==4.2.0 httpcore==1.0.9 httpx==0.28.1
#   hyperframe==6.1.0 idna==3.20 importlib-metadata==9.0.1 jinja2==3.1.6 keyutils==1.6.3 krb5==1.22.2
#   ld_impl_linux-64==2.46.1 libarchive==3.8.9 libcurl==8.21.0 libedit==3.1.20260512 libev==4.33
#   libexpat==2.8.5 libffi==3.7.0 libgcc==16.2.0 libgomp==16.2.0 libiconv==1.18 liblzma==5.8.3 libmamba==2.5.0
#   libmamba-spdlog==2.5.0 libmambapy==2.5.0 libnghttp2==1.68.1 libnsl==2.0.1 libpython==3.12.15
#   libsolv==0.7.39 libsqlite==3.54.1 libssh2==1.11.1 libstdcxx==16.2.0 libuuid==2.42.4 libxcrypt==4.4.38
#   libxml2==2.15.4 libxml2-16==2.15.4 libzlib==1.3.2 lz4-c==1.10.0 lzo==2.10 markupsafe==3.0.4
#   menuinst==2.4.2 msgpack-python==1.2.3 ncurses==6.6 nlohmann_json-abi==3.12.0 openssl==3.6.5
#   packaging==26.3 platformdirs==4.13.0 pluggy==1.7.0 py-rattler==0.26.0 pybind11-abi==11 pycosat==0.6.6
#   pydantic==2.14.1 pydantic-core==2.50.1 pyproject_hooks==1.3.3 pysocks==1.7.1 python==3.12.15
#   python-build==1.6.1 python-gil==3.12.15 python-installer==1.0.1 python_abi==3.12 readline==8.3
#   reproc==14.2.8.post0 reproc-cpp==14.2.8.post0 requests==2.34.2 ruamel.yaml==0.19.1
#   ruamel.yaml.clib==0.2.15 setuptools==84.0.0 simdjson==4.2.4 sniffio==1.3.1 spdlog==1.17.0 tk==8.6.13
#   tomli==2.5.0 tqdm==4.70.1 truststore==0.10.5 typing-extensions==4.16.0 typing-inspection==0.4.4
#   typing_extensions==4.16.0 tzdata==2026c unearth==0.18.3 urllib3==2.8.0 yaml-cpp==0.8.0 zipp==4.1.1
#   zstd==1.5.7
FROM tools AS conda
RUN --mount=type=secret,id=site --mount=type=secret,id=ca \
    --mount=type=bind,source=pins/conda.txt,target=/pins \
    with-site conda-layer /pins /opt/conda

# Python and the stack's conda packages
#   _openmp_mutex==4.5 bzip2==1.0.8 ca-certificates==2026.10.18 ld_impl_linux-64==2.46.1 libexpat==2.8.5
#   libffi==3.7.0 libgcc==16.2.0 libgomp==16.2.0 liblzma==5.8.3 libnsl==2.0.1 libpython==3.12.15
#   libsqlite==3.54.1 libuuid==2.42.4 libxcrypt==4.4.38 libzlib==1.3.2 ncurses==6.6 openssl==3.6.5
#   python==3.12.15 readline==8.3 tk==8.6.13 tzdata==2026c zstd==1.5.7
FROM tools AS python
RUN --mount=type=secret,id=site --mount=type=secret,id=ca \
    --mount=type=bind,source=pins/python.txt,target=/pins \
    with-site conda-layer /pins /opt/env

# The installers, with the image's Python
FROM tools AS installer
COPY --link --from=python /out /

# nvidia-cublas 13.1.1.3
#   nvidia-cublas==13.1.1.3
FROM installer AS wheels-cublas
RUN --mount=type=secret,id=site --mount=type=secret,id=ca \
    --mount=type=bind,source=pins/wheels-cublas.txt,target=/pins \
    with-site wheel-layer /pins

# nvidia-cudnn-cu13 9.24.0.43
#   nvidia-cudnn-cu13==9.24.0.43
FROM installer AS wheels-cudnn
RUN --mount=type=secret,id=site --mount=type=secret,id=ca \
    --mount=type=bind,source=pins/wheels-cudnn.txt,target=/pins \
    with-site wheel-layer /pins

# nvidia-nccl-cu13 2.30.7
#   nvidia-nccl-cu13==2.30.7
FROM installer AS wheels-nccl
RUN --mount=type=secret,id=site --mount=type=secret,id=ca \
    --mount=type=bind,source=pins/wheels-nccl.txt,target=/pins \
    with-site wheel-layer /pins

# nvidia-cufft 12.0.0.61 and 11 more
#   nvidia-cuda-cupti==13.0.85 nvidia-cuda-nvrtc==13.0.88 nvidia-cuda-runtime==13.0.96 nvidia-cufft==12.0.0.61
#   nvidia-cufile==1.15.1.6 nvidia-curand==10.4.0.35 nvidia-cusolver==12.0.4.66 nvidia-cusparse==12.6.3.3
#   nvidia-cusparselt-cu13==0.8.1 nvidia-nvjitlink==13.5.79 nvidia-nvshmem-cu13==3.4.5 nvidia-nvtx==13.0.85
FROM installer AS wheels-nvidia
RUN --mount=type=secret,id=site --mount=type=secret,id=ca \
    --mount=type=bind,source=pins/wheels-nvidia.txt,target=/pins \
    with-site wheel-layer /pins

# triton 3.8.0
#   triton==3.8.0
FROM installer AS wheels-triton
RUN --mount=type=secret,id=site --mount=type=secret,id=ca \
    --mount=type=bind,source=pins/wheels-triton.txt,target=/pins \
    with-site wheel-layer /pins

# torch 2.14.1
#   torch==2.14.1
FROM installer AS wheels-torch
RUN --mount=type=secret,id=site --mount=type=secret,id=ca \
    --mount=type=bind,source=pins/wheels-torch.txt,target=/pins \
    with-site wheel-layer /pins

# cuda-bindings 13.5.1
#   cuda-bindings==13.5.1
FROM installer AS wheel-cuda-bindings
RUN --mount=type=secret,id=site --mount=type=secret,id=ca \
    --mount=type=bind,source=pins/wheel-cuda-bindings.txt,target=/pins \
    with-site wheel-layer /pins

# numpy 2.6.0
#   numpy==2.6.0
FROM installer AS wheel-numpy
RUN --mount=type=secret,id=site --mount=type=secret,id=ca \
    --mount=type=bind,source=pins/wheel-numpy.txt,target=/pins \
    with-site wheel-layer /pins

# pandas 3.1.2
#   pandas==3.1.2
FROM installer AS wheel-pandas
RUN --mount=type=secret,id=site --mount=type=secret,id=ca \
    --mount=type=bind,source=pins/wheel-pandas.txt,target=/pins \
    with-site wheel-layer /pins

# pillow 13.0.0
#   pillow==13.0.0
FROM installer AS wheel-pillow
RUN --mount=type=secret,id=site --mount=type=secret,id=ca \
    --mount=type=bind,source=pins/wheel-pillow.txt,target=/pins \
    with-site wheel-layer /pins

# pyarrow 27.0.0
#   pyarrow==27.0.0
FROM installer AS wheel-pyarrow
RUN --mount=type=secret,id=site --mount=type=secret,id=ca \
    --mount=type=bind,source=pins/wheel-pyarrow.txt,target=/pins \
    with-site wheel-layer /pins

# sympy 1.14.0
#   sympy==1.14.0
FROM installer AS wheel-sympy
RUN --mount=type=secret,id=site --mount=type=secret,id=ca \
    --mount=type=bind,source=pins/wheel-sympy.txt,target=/pins \
    with-site wheel-layer /pins

# torchvision 0.29.1
#   torchvision==0.29.1
FROM installer AS wheel-torchvision
RUN --mount=type=secret,id=site --mount=type=secret,id=ca \
    --mount=type=bind,source=pins/wheel-torchvision.txt,target=/pins \
    with-site wheel-layer /pins

# transformers 5.27.1
#   transformers==5.27.1
FROM installer AS wheel-transformers
RUN --mount=type=secret,id=site --mount=type=secret,id=ca \
    --mount=type=bind,source=pins/wheel-transformers.txt,target=/pins \
    with-site wheel-layer /pins

# pip 26.3.1 and 11 more
#   annotated-types==0.9.0 anyio==4.17.0 click==8.5.1 cuda-pathfinder==1.10.2 hjson==3.1.0
#   nvidia-ml-py==13.620.70 pip==26.3.1 pydantic==2.14.4 pygments==2.21.1 pyyaml==6.0.5 tomlkit==0.15.3
#   truststore==0.10.5
FROM installer AS wheels-small-1
RUN --mount=type=secret,id=site --mount=type=secret,id=ca \
    --mount=type=bind,source=pins/wheels-small-1.txt,target=/pins \
    with-site wheel-layer /pins

# hf-xet 1.8.2 and 18 more
#   annotated-doc==0.0.7 filelock==4.7.0 fsspec==2026.9.0 hf-xet==1.8.2 httpcore2==2.18.4
#   huggingface-hub==2.9.0 kernels==0.19.3 markdown-it-py==4.4.0 markupsafe==3.0.4 mdurl==0.1.2 mpmath==1.3.0
#   ninja==1.13.2 packaging==26.4 safetensors==0.8.0 tokenizers==0.23.3 typing-extensions==4.16.0
#   typing-inspection==0.4.5 tzdata==2026.6 xxhash==4.1.0
FROM installer AS wheels-small-2
RUN --mount=type=secret,id=site --mount=type=secret,id=ca \
    --mount=type=bind,source=pins/wheels-small-2.txt,target=/pins \
    with-site wheel-layer /pins

# regex 2026.12.32 and 13 more
#   accelerate==1.16.0 cuda-toolkit==13.0.3.0 datasets==5.2.0 h11==0.16.0 httpx2==2.18.4 idna==3.22
#   msgpack==1.2.4 psutil==7.2.2 py-cpuinfo==9.0.0 python-dateutil==4.0.0 regex==2026.12.32 rich==15.0.0
#   tqdm==4.70.2 typer==0.35.0
FROM installer AS wheels-small-3
RUN --mount=type=secret,id=site --mount=type=secret,id=ca \
    --mount=type=bind,source=pins/wheels-small-3.txt,target=/pins \
    with-site wheel-layer /pins

# pydantic-core 2.50.5 and 8 more
#   dill==0.4.1 einops==0.8.2 jinja2==3.1.6 multiprocess==0.70.19 networkx==3.7 peft==0.22.0
#   pydantic-core==2.50.5 setuptools==84.2.1 shellingham==1.5.4
FROM installer AS wheels-small-4
RUN --mount=type=secret,id=site --mount=type=secret,id=ca \
    --mount=type=bind,source=pins/wheels-small-4.txt,target=/pins \
    with-site wheel-layer /pins

# Modules compiled before, from `--build-context reusable=DIR`
FROM scratch AS reusable

# Those modules, into the builder's store
FROM base AS restore
ARG RESTORE_AGAIN
# They pass through a cache mount, so that having more of them makes no compiled package stale.
RUN --network=none \
    --mount=type=cache,id=imagebuilder-compiled,target=/compiled \
    --mount=type=bind,from=reusable,target=/reusable \
    --mount=type=bind,source=build/restore-modules,target=/run/restore-modules \
    /run/restore-modules

# Wheels for compiling
#   cuda-bindings==13.5.1 cuda-pathfinder==1.10.2 cuda-toolkit==13.0.3.0 filelock==4.7.0 fsspec==2026.9.0
#   jinja2==3.1.6 markupsafe==3.0.4 mpmath==1.3.0 networkx==3.7 ninja==1.13.2 numpy==2.6.0 packaging==26.4
#   psutil==7.2.2 py-cpuinfo==9.0.0 setuptools==84.2.1 sympy==1.14.0 typing-extensions==4.16.0 wheel==0.48.0
FROM installer AS build-requirements
RUN --mount=type=secret,id=site --mount=type=secret,id=ca \
    --mount=type=bind,source=pins/build-requirements.txt,target=/pins \
    with-site install-wheels /pins --prefix /out/opt/env

# Everything that compiling needs
FROM os AS compiler
COPY --link --from=python /out /
COPY --link --from=wheels-cublas /out /
COPY --link --from=wheels-cudnn /out /
COPY --link --from=wheels-nccl /out /
COPY --link --from=wheels-nvidia /out /
COPY --link --from=wheels-triton /out /
COPY --link --from=wheels-torch /out /
COPY --link --from=build-requirements /out /
ENV PATH=/opt/env/bin:/usr/local/cuda/bin:$PATH \
    CUDA_HOME=/usr/local/cuda \
    LIBRARY_PATH=/usr/local/cuda/lib64/stubs

# The source of causal-conv1d
#   causal-conv1d==1.6.0
FROM installer AS source-causal-conv1d
RUN --mount=type=secret,id=site --mount=type=secret,id=ca \
    --mount=type=bind,source=pins/source-causal-conv1d.txt,target=/pins \
    with-site fetch-source /pins

# causal-conv1d 1.6.0, from source
FROM compiler AS compile-causal-conv1d
# The locked cache is a mutex: each package's compilers are sized to the whole machine.
RUN --network=none \
    --mount=type=cache,id=imagebuilder-compiling,sharing=locked,target=/run/mutex \
    --mount=type=bind,from=source-causal-conv1d,source=/src,target=/src,rw \
    --mount=type=cache,id=imagebuilder-compiled,target=/compiled \
    --mount=type=bind,from=restore,source=/restored,target=/run/restored \
    --mount=type=bind,source=build/compile,target=/run/compile \
    --mount=type=bind,source=jobs/causal-conv1d.json,target=/run/job.json \
    mkdir /modules && PYTHONHASHSEED=0 python -B /run/compile/build_wheel.py /run/job.json

# causal-conv1d, installed
FROM installer AS built-causal-conv1d
# Copied, because Podman's cache does not look at what a mounted stage holds.
COPY --from=compile-causal-conv1d /wheel /wheel
RUN --network=none \
    wheel-layer /wheel/*.whl

# The source of deepspeed
#   deepspeed==0.20.4
FROM installer AS source-deepspeed
RUN --mount=type=secret,id=site --mount=type=secret,id=ca \
    --mount=type=bind,source=pins/source-deepspeed.txt,target=/pins \
    with-site fetch-source /pins

# deepspeed 0.20.4: async_io, cpu_adagrad, cpu_adam, cpu_lion, fused_adam, fused_lamb, fused_lion,
# pin_memory, quantizer, utils
FROM compiler AS compile-deepspeed
# The locked cache is a mutex: each package's compilers are sized to the whole machine.
RUN --network=none \
    --mount=type=cache,id=imagebuilder-compiling,sharing=locked,target=/run/mutex \
    --mount=type=bind,from=source-deepspeed,source=/src,target=/src,rw \
    --mount=type=cache,id=imagebuilder-compiled,target=/compiled \
    --mount=type=bind,from=restore,source=/restored,target=/run/restored \
    --mount=type=bind,source=build/compile,target=/run/compile \
    --mount=type=bind,source=jobs/deepspeed.json,target=/run/job.json \
    mkdir /modules && PYTHONHASHSEED=0 python -B /run/compile/build_wheel.py /run/job.json

# deepspeed, installed
FROM installer AS built-deepspeed
# Copied, because Podman's cache does not look at what a mounted stage holds.
COPY --from=compile-deepspeed /wheel /wheel
RUN --network=none \
    wheel-layer /wheel/*.whl

# All that was compiled
FROM scratch AS built
COPY --link --from=built-causal-conv1d /out /
COPY --link --from=built-deepspeed /out /

# The compiled modules, for `--target modules --output DIR`
FROM scratch AS modules
COPY --from=compile-causal-conv1d /modules /
COPY --from=compile-deepspeed /modules /

# The compiled wheels, for `--target wheels --output DIR`
FROM scratch AS wheels
COPY --from=compile-causal-conv1d /wheel /
COPY --from=compile-deepspeed /wheel /

# The layers that need no compiler, to be made first
FROM scratch AS downloads
COPY --link --from=wheels-cublas /out /
COPY --link --from=wheels-cudnn /out /
COPY --link --from=wheels-nccl /out /
COPY --link --from=wheels-nvidia /out /
COPY --link --from=wheels-triton /out /
COPY --link --from=wheels-torch /out /
COPY --link --from=conda /out /
COPY --link --from=python /out /
COPY --link --from=os /out /
COPY --link --from=wheel-cuda-bindings /out /
COPY --link --from=wheel-numpy /out /
COPY --link --from=wheel-pandas /out /
COPY --link --from=wheel-pillow /out /
COPY --link --from=wheel-pyarrow /out /
COPY --link --from=wheel-sympy /out /
COPY --link --from=wheel-torchvision /out /
COPY --link --from=wheel-transformers /out /
COPY --link --from=wheels-small-1 /out /
COPY --link --from=wheels-small-2 /out /
COPY --link --from=wheels-small-3 /out /
COPY --link --from=wheels-small-4 /out /

# What the image says about itself, and the programs that check it
FROM installer AS about
# Podman's cache does not look at what is mounted.
COPY --from=built /opt/env/lib/python3.*/site-packages/*.dist-info/METADATA /tmp/
# A build can add requirements that the source archive's metadata did not declare.
RUN --network=none \
    --mount=type=bind,from=built,target=/built \
    --mount=type=bind,source=about/locked.json,target=/run/locked.json \
    --mount=type=bind,source=build/check-requirements,target=/run/check-requirements \
    /run/check-requirements /run/locked.json /built
ADD about/lib.tar.gz /out/opt/imagebuilder/lib/
COPY about/image.json about/named-packages.json /out/opt/imagebuilder/

# What rarely changes; it is exported while compilers run
FROM base AS foundation
COPY --link --from=wheels-cublas /out /
COPY --link --from=wheels-cudnn /out /
COPY --link --from=wheels-nccl /out /
COPY --link --from=wheels-nvidia /out /
COPY --link --from=wheels-triton /out /
COPY --link --from=wheels-torch /out /
COPY --link --from=conda /out /
COPY --link --from=python /out /
COPY --link --from=os /out /
COPY --link --from=uv /out /
ENV LANG="C.UTF-8" \
    BASH_ENV="/etc/profile.d/imagebuilder.sh" \
    PDSH_RCMD_TYPE="ssh" \
    CUDA_HOME="/usr/local/cuda" \
    TORCH_CUDA_ARCH_LIST="8.0;9.0;10.0+PTX" \
    CONDA_DEFAULT_ENV="/opt/env" \
    PATH=/opt/env/bin:/opt/conda/condabin:/usr/local/cuda/bin:/usr/local/nvidia/bin:$PATH
# GKE mounts the driver in these folders, and not every base lists them.
ENV LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+${LD_LIBRARY_PATH}:}/usr/local/nvidia/lib:/usr/local/nvidia/lib64
COPY --link rootfs/ /
RUN --network=none \
    --mount=type=bind,source=build/finish,target=/run/finish \
    /run/finish/link-cudnn && \
    /run/finish/protect-packages causal-conv1d==1.6.0 deepspeed==0.20.4 && \
    /run/finish/finish-image
WORKDIR /workspace

# With what was compiled, and the large wheels
FROM foundation AS large-packages
COPY --link --from=built-causal-conv1d /out /
COPY --link --from=built-deepspeed /out /
COPY --link --from=wheel-cuda-bindings /out /
COPY --link --from=wheel-numpy /out /
COPY --link --from=wheel-pandas /out /
COPY --link --from=wheel-pillow /out /
COPY --link --from=wheel-pyarrow /out /
COPY --link --from=wheel-sympy /out /
COPY --link --from=wheel-torchvision /out /
COPY --link --from=wheel-transformers /out /

# With the other wheels
FROM large-packages AS packages
COPY --link --from=wheels-small-1 /out /
COPY --link --from=wheels-small-2 /out /
COPY --link --from=wheels-small-3 /out /
COPY --link --from=wheels-small-4 /out /

# The image
FROM packages AS image
COPY --link --from=about /out /
LABEL org.opencontainers.image.title="llm-train" \
      org.opencontainers.image.description="PyTorch, Hugging Face and DeepSpeed with its training ops prebuilt" \
      org.opencontainers.image.version="cuda13.0.2-py3.12-torch2.14.1-cu130-ds0.20.4-sm80.90.100-nvidia-ubuntu24.04" \
      org.opencontainers.image.base.name="nvidia/cuda:13.0.2-cudnn-devel-ubuntu24.04" \
      imagebuilder.id="llm-train-cuda13.0.2-py3.12-torch2.14.1-cu130-ds0.20.4-sm80.90.100-ubuntu24.04" \
      imagebuilder.stack="llm-train" \
      imagebuilder.inputs="HASH" \
      imagebuilder.base_kind="nvidia" \
      imagebuilder.base_image="nvidia/cuda:13.0.2-cudnn-devel-ubuntu24.04" \
      imagebuilder.os="ubuntu24.04" \
      imagebuilder.python="3.12" \
      imagebuilder.cuda="13.0.2" \
      imagebuilder.torch="2.14.1" \
      imagebuilder.torch_build="cu130" \
      imagebuilder.deepspeed="0.20.4" \
      imagebuilder.cudnn="9.24.0.43" \
      imagebuilder.nccl="2.30.7" \
      imagebuilder.min_driver="580" \
      imagebuilder.cpu_baseline="x86-64-v3" \
      imagebuilder.gpus="8.0,9.0,10.0" \
      imagebuilder.ops="async_io,cpu_adagrad,cpu_adam,cpu_lion,fused_adam,fused_lamb,fused_lion,pin_memory,quantizer,utils" \
      imagebuilder.extensions="causal-conv1d" \
      imagebuilder.format="1" \
      imagebuilder.layers="wheels-cublas,wheels-cudnn,wheels-nccl,wheels-nvidia,wheels-triton,wheels-torch,conda,python,os,uv,configuration,setup,workspace,built-causal-conv1d,built-deepspeed,wheel-cuda-bindings,wheel-numpy,wheel-pandas,wheel-pillow,wheel-pyarrow,wheel-sympy,wheel-torchvision,wheel-transformers,wheels-small-1,wheels-small-2,wheels-small-3,wheels-small-4,about"
ENTRYPOINT ["/usr/local/bin/ml-entrypoint"]
CMD ["bash"]
