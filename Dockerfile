# docker build -t shapestream .                          CUDA
# docker build -t shapestream --build-arg TENSORRT=1 .   also --device tensorrt
FROM python:3.14-slim-bookworm

ARG TENSORRT=0

# The gpu extra installs the CUDA libraries. The container runtime mounts the host's driver.
RUN --mount=type=bind,target=/source \
    pip install --no-cache-dir "/source[gpu]" \
    && if [ "$TENSORRT" = 1 ]; then pip install --no-cache-dir "tensorrt-cu13-libs>=10.14.1,<11"; fi \
    && useradd --uid 10001 --create-home shapestream \
    && install -d -o shapestream /cache

# GKE mounts the driver's libcuda.so.1 in /usr/local/nvidia/lib64, and does not register it.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64:/usr/local/lib/python3.14/site-packages/tensorrt_libs \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    ORT_DISABLE_TELEMETRY=1 \
    SHAPESTREAM_HOST=0.0.0.0 \
    SHAPESTREAM_PORT=50051 \
    SHAPESTREAM_HEALTH_PORT=50052 \
    SHAPESTREAM_WORKERS=0 \
    SHAPESTREAM_CACHE=/cache

USER 10001
VOLUME /cache
EXPOSE 50051

# The start period allows for the first build of the TensorRT engines.
HEALTHCHECK --interval=10s --timeout=5s --start-period=15m CMD ["shapestream", "health"]
ENTRYPOINT ["shapestream", "serve"]
