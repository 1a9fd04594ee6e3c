# The default target serves on the CPU; `--target gpu` adds CUDA.
ARG BASE=python:3.11-slim-bookworm

FROM ${BASE} AS build
ENV PATH=/opt/poolserve/bin:$PATH PIP_NO_CACHE_DIR=1 POOLSERVE_CACHE_DIR=/opt/poolserve/cache
WORKDIR /src
COPY deploy/requirements.txt .
RUN python -m venv /opt/poolserve && pip install --no-deps -r requirements.txt
COPY . .
# The kernels for every level of CPU, so that a container starts at once wherever it lands.
RUN pip install --no-deps . && pip check && poolserve compile --portable

FROM build AS build-gpu
RUN pip install --no-deps -r deploy/requirements-cuda.txt && pip check

FROM ${BASE} AS runtime
ENV PATH=/opt/poolserve/bin:$PATH POOLSERVE_CACHE_DIR=/opt/poolserve/cache POOLSERVE_HOST=0.0.0.0 POOLSERVE_PORT=8000
USER 10001:10001
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=120s CMD ["python", "-S", "-c", "\
import http.client, os, sys; \
server = http.client.HTTPConnection('127.0.0.1', int(os.environ['POOLSERVE_PORT'])); \
server.request('GET', '/health/ready'); \
sys.exit(server.getresponse().status != 200)"]
ENTRYPOINT ["poolserve"]
CMD ["serve"]

# The wheels bring the CUDA compiler, and NVIDIA's container toolkit mounts the driver.
FROM runtime AS gpu
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
COPY --from=build-gpu /opt/poolserve /opt/poolserve

FROM runtime AS cpu
COPY --from=build /opt/poolserve /opt/poolserve
