# Build from the repository's root. The targets are cpu (the default), gpu and train:
#   docker build --file service/Dockerfile --target cpu --tag dropneck .
# The base needs python3 (3.11 or later) with its venv module, on glibc.
ARG BASE_IMAGE=python:3.11-slim-bookworm

# pip stays in the build stages. It fills /opt/dropneck from outside, and only that is copied on.
FROM ${BASE_IMAGE} AS builder
ARG PIP_INDEX_URL=""
ARG PIP_FIND_LINKS=""
# As variables, since buildah passes no ARG on to later stages. pip ignores those that are empty.
ENV PIP_INDEX_URL=${PIP_INDEX_URL} PIP_FIND_LINKS=${PIP_FIND_LINKS}
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_PYTHON=/opt/dropneck/bin/python
RUN python3 -m venv /opt/pip && python3 -m venv --without-pip /opt/dropneck
WORKDIR /source

FROM builder AS cpu-packages
COPY requirements/serve.txt .
RUN /opt/pip/bin/pip install --no-deps --requirement serve.txt
# A server uses neither numpy's own tests nor onnxruntime's tools for converting models.
RUN cd /opt/dropneck/lib/*/site-packages && rm -r numpy/tests numpy/*/tests onnxruntime/transformers
COPY . .
RUN /opt/pip/bin/pip install --no-deps .

FROM builder AS gpu-packages
COPY requirements/gpu.txt .
RUN /opt/pip/bin/pip install --no-deps --requirement gpu.txt
COPY . .
RUN /opt/pip/bin/pip install --no-deps .

FROM builder AS train-packages
COPY requirements/train.txt .
RUN /opt/pip/bin/pip install --requirement train.txt
COPY . .
RUN /opt/pip/bin/pip install --no-deps .

# /tmp is the one place that is written to, so the rest can be read-only, under any user.
FROM ${BASE_IMAGE} AS runtime
ENV PATH=/opt/dropneck/bin:${PATH} HOME=/tmp PYTHONUNBUFFERED=1
USER 65532:65532
ENTRYPOINT ["dropneck"]

FROM runtime AS train
COPY --from=train-packages /opt/dropneck /opt/dropneck
WORKDIR /work
ENTRYPOINT ["dropneck", "train"]

FROM runtime AS server
ENV DROPNECK_HOST=0.0.0.0 DROPNECK_HTTP_PORT=8000
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=30s CMD ["python3", "-c", \
    "import http.client, os; server = http.client.HTTPConnection('127.0.0.1', int(os.environ['DROPNECK_HTTP_PORT'])); server.request('GET', '/health/ready'); raise SystemExit(server.getresponse().status != 200)"]
CMD ["serve"]

FROM server AS gpu
COPY --from=gpu-packages /opt/dropneck /opt/dropneck
# onnxruntime finds CUDA and cuDNN through the system's loader, which does not look in site-packages.
USER 0
RUN ls -d /opt/dropneck/lib/*/site-packages/nvidia/*/lib >/etc/ld.so.conf.d/nvidia-wheels.conf && ldconfig
USER 65532:65532
ENV DROPNECK_DEVICE=cuda NVIDIA_DRIVER_CAPABILITIES=compute,utility

FROM server AS cpu
COPY --from=cpu-packages /opt/dropneck /opt/dropneck
