# gaudi-train-gaudi1.22.0-py3.10-torch2.7.1-ubuntu22.04, written by imagebuilder.
# Needs BuildKit or Podman 5.6, which sees a change in a mounted file only under an explicit `type=bind`.
# Optional secrets: `site` (mirrors and proxies, as shell variables), `ca` (a CA bundle), and `public-ca`
# (a bundle that serves only a base without any).
#
# The stages, each after those that it needs:
#   base        The image to start from
#   os          OS packages
#   toolbox     A shell and tools from conda-forge
#   tools       Installers, of which only uv reaches the image
#   uv          uv
#   conda       conda itself
#   fork        Habana's DeepSpeed fork, which has no prebuilt ops
#   downloads   The layers that need no compiler, to be made first
#   about       What the image says about itself, and the programs that check it
#   foundation  What rarely changes; it is exported while compilers run
#   image       The image
ARG BASE_IMAGE=vault.habana.ai/gaudi-docker/1.22.0/ubuntu22.04/habanalabs/pytorch-installer-2.7.1:latest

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

# Habana's DeepSpeed fork, which has no prebuilt ops
FROM os AS fork
RUN --mount=type=secret,id=site --mount=type=secret,id=ca \
    --mount=type=bind,from=tools,source=/opt/build,target=/opt/build \
    /opt/build/with-site /opt/build/fetch-fork HabanaAI/DeepSpeed 1.22.0

# The layers that need no compiler, to be made first
FROM scratch AS downloads
COPY --link --from=conda /out /
COPY --link --from=os /out /

# What the image says about itself, and the programs that check it
FROM scratch AS about
ADD about/lib.tar.gz /out/opt/imagebuilder/lib/
COPY about/image.json about/named-packages.json /out/opt/imagebuilder/

# What rarely changes; it is exported while compilers run
FROM base AS foundation
COPY --link --from=conda /out /
COPY --link --from=os /out /
# The fork is named because Podman's cache does not look at what a mounted stage holds. The vendor's Python
# and torch stay, and these replace its copies: accelerate==1.11.0 annotated-types==0.7.0
# certifi==2026.10.19.post1 charset-normalizer==3.4.4 diffusers==0.34.0 einops==0.8.1 filelock==3.20.0
# fsspec==2025.10.0 hf-xet==1.2.0 hjson==3.1.0 huggingface-hub==0.36.0 idna==3.22 importlib-metadata==8.7.0
# joblib==1.5.2 msgpack==1.1.2 ninja==1.13.0 numpy==2.2.6 nvidia-ml-py==13.580.82 optimum==2.0.0
# optimum-habana==1.19.1 packaging==25.0 pillow==12.0.0 psutil==7.1.3 py-cpuinfo==9.0.0 pydantic==2.12.3
# pydantic-core==2.41.4 pynvml==13.0.1 pyyaml==6.0.3 regex==2025.11.3 requests==2.34.2 safetensors==0.6.2
# scikit-learn==1.7.2 scipy==1.15.3 sentence-transformers==3.3.1 sentencepiece==0.2.1 threadpoolctl==3.6.0
# tokenizers==0.21.4 tqdm==4.67.1 transformers==4.51.3 typing-extensions==4.15.0 typing-inspection==0.4.2
# urllib3==2.8.1 zipp==3.23.0
RUN --mount=type=secret,id=site --mount=type=secret,id=ca \
    --mount=type=bind,source=pins/wheels.txt,target=/pins \
    --mount=type=bind,from=tools,source=/opt/build,target=/opt/build \
    --mount=type=bind,from=tools,source=/opt/tools,target=/opt/tools \
    --mount=type=bind,from=fork,source=/src,target=/src,rw \
    FORK=1.22.0 /opt/build/with-site /opt/build/install-gaudi /pins
COPY --link --from=uv /out /
ENV LANG="C.UTF-8" \
    BASH_ENV="/etc/profile.d/imagebuilder.sh" \
    PDSH_RCMD_TYPE="ssh" \
    PATH=/opt/env/bin:/opt/conda/condabin:$PATH:/opt/conda/bin
COPY --link rootfs/ /
RUN --network=none \
    --mount=type=bind,source=build/finish,target=/run/finish \
    /run/finish/link-cudnn && \
    /run/finish/protect-packages deepspeed && \
    /run/finish/finish-image
WORKDIR /workspace

# The image
FROM foundation AS image
COPY --link --from=about /out /
LABEL org.opencontainers.image.title="gaudi-train" \
      org.opencontainers.image.description="Intel's Gaudi image with Habana's DeepSpeed and optimum-habana" \
      org.opencontainers.image.version="gaudi1.22.0-py3.10-torch2.7.1-ubuntu22.04" \
      org.opencontainers.image.base.name="vault.habana.ai/gaudi-docker/1.22.0/ubuntu22.04/habanalabs/pytorch-installer-2.7.1:latest" \
      imagebuilder.id="gaudi-train-gaudi1.22.0-py3.10-torch2.7.1-ubuntu22.04" \
      imagebuilder.stack="gaudi-train" \
      imagebuilder.inputs="HASH" \
      imagebuilder.base_kind="gaudi" \
      imagebuilder.base_image="vault.habana.ai/gaudi-docker/1.22.0/ubuntu22.04/habanalabs/pytorch-installer-2.7.1:latest" \
      imagebuilder.os="ubuntu22.04" \
      imagebuilder.python="3.10" \
      imagebuilder.gaudi="1.22.0" \
      imagebuilder.torch="2.7.1" \
      imagebuilder.cpu_baseline="x86-64-v3" \
      imagebuilder.format="1" \
      imagebuilder.layers="conda,os,wheels,uv,configuration,setup,workspace,about"
ENTRYPOINT ["/usr/local/bin/ml-entrypoint"]
CMD ["bash"]
