# From the repository's root: docker build -f docker/Dockerfile -t streamer:0.4.0 .
FROM python:3.13-slim AS build
WORKDIR /src
COPY pyproject.toml README.md LICENSE ./
COPY streamer streamer
RUN python -m venv --without-pip /opt/streamer \
 && python -m pip --python /opt/streamer/bin/python install --no-cache-dir '.[msk,pubsub]'

FROM python:3.13-slim
COPY --from=build /opt/streamer /opt/streamer
# OpenShift runs the image as an arbitrary user in group 0.
RUN install -d -o 65532 -g 0 -m 0775 /var/lib/streamer
ENV PATH=/opt/streamer/bin:$PATH HOME=/tmp
WORKDIR /var/lib/streamer
USER 65532:0
ENTRYPOINT ["streamer"]
CMD ["--help"]
