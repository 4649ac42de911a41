# Debian, since cel-expr-python has no wheel for musl.
ARG BASE=python:3.11-slim-bookworm

FROM ${BASE} AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /build
RUN apt-get update && apt-get install --yes --no-install-recommends binutils
COPY requirements/build.txt requirements/image.txt ./
RUN python -m venv tools \
    && tools/bin/pip install --require-hashes --no-deps --only-binary=:all: -r build.txt \
    && python -m venv --without-pip /opt/keyhaul \
    && tools/bin/pip --python /opt/keyhaul/bin/python install \
        --require-hashes --no-deps --only-binary=:all: --no-compile -r image.txt
COPY pyproject.toml README.md LICENSE deploy/image/programs.py deploy/image/slim.py ./
COPY deploy/chart deploy/chart
COPY src src
RUN tools/bin/hatchling build --target wheel \
    && tools/bin/pip --python /opt/keyhaul/bin/python install --no-deps --no-index --no-compile dist/*.whl \
    && KEYHAUL_CACHE_DIR=/opt/keyhaul /opt/keyhaul/bin/python programs.py \
    && /opt/keyhaul/bin/python slim.py \
    && ln -s keyhaul /opt/keyhaul/bin/ksops \
    && python -m compileall -q -f -j 0 --invalidation-mode unchecked-hash /opt/keyhaul/lib
COPY deploy/image/entrypoint /opt/keyhaul/bin/
RUN chmod -R a+rX,go-w /opt/keyhaul && chmod a+x /opt/keyhaul/bin/entrypoint

FROM ${BASE}
# ssh needs a passwd entry, and an Argo CD sidecar must be user 999.
# The base image has no bytecode, and a read-only root could not cache any.
RUN groupadd --system --gid 999 keyhaul \
    && useradd --system --uid 999 --gid 999 --create-home keyhaul \
    && apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates git openssh-client tini \
    && rm -rf /var/lib/apt/lists/* \
    && python -m compileall -q -j 0 -x '/(site-packages|tests?)/' \
        "$(python -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')"
COPY --from=build /opt/keyhaul /opt/keyhaul
ENV PATH=/opt/keyhaul/bin:${PATH}
USER 999:999
WORKDIR /home/keyhaul
# Fails the build if that user cannot start one of them.
RUN keyhaul --version && git --version && ssh -V && gpgconf --version && kustomize version && helm version \
    && gpg --version && cosign version
ENTRYPOINT ["tini", "--", "entrypoint"]
CMD ["--help"]
