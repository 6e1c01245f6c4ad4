# docker buildx build --platform linux/amd64,linux/arm64 --tag REGISTRY/npugate:0.1.0 --push .
# To pin the base by digest too, pass --build-arg BASE=python:3.11.14-slim-bookworm@sha256:...
ARG BASE=python:3.11.14-slim-bookworm

FROM ${BASE} AS build
WORKDIR /src
COPY pyproject.toml constraints.txt README.md ./
COPY webhook webhook
RUN python -m pip wheel --no-cache-dir --no-deps --wheel-dir dist .
# The environment has no pip of its own, and takes wheels only, so neither architecture needs a compiler.
RUN python -m venv --without-pip /opt/npugate
RUN python -m pip --python /opt/npugate/bin/python install --no-cache-dir --only-binary :all: \
    --constraint constraints.txt dist/*.whl

FROM ${BASE}
COPY --from=build /opt/npugate /opt/npugate
ENV PATH=/opt/npugate/bin:$PATH PYTHONDONTWRITEBYTECODE=1
# A number, so that the kubelet can verify runAsNonRoot.
USER 65532:65532
EXPOSE 8443 9395
ENTRYPOINT ["/opt/npugate/bin/npugate"]
CMD ["--help"]
