# One image for the edge and the cloud, with all extras: docker build --tag podcourier:local .
ARG PYTHON_IMAGE=python:3.13-slim

FROM ${PYTHON_IMAGE} AS build
COPY . /source
RUN python -m venv /opt/podcourier \
    && /opt/podcourier/bin/pip install --no-cache-dir --disable-pip-version-check \
        --constraint /source/requirements.txt '/source[postgres,cri,notify]' \
    && /opt/podcourier/bin/pip uninstall --yes pip

FROM ${PYTHON_IMAGE}
RUN echo 'podcourier:x:65532:65532::/var/lib/podcourier:/usr/sbin/nologin' >> /etc/passwd \
    && echo 'podcourier:x:65532:' >> /etc/group \
    && mkdir -p /var/lib/podcourier \
    && chown 65532:65532 /var/lib/podcourier
COPY --from=build /opt/podcourier /opt/podcourier
# XDG_DATA_HOME puts the default SQLite store beside the edge's state, in /var/lib/podcourier.
ENV PATH=/opt/podcourier/bin:$PATH PODCOURIER_STATE_DIR=/var/lib/podcourier XDG_DATA_HOME=/var/lib
# A number, so that Kubernetes can verify runAsNonRoot.
USER 65532:65532
VOLUME /var/lib/podcourier
ENTRYPOINT ["podcourier"]
