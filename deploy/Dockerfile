# From the repository's root: docker build -f deploy/Dockerfile -t cardgate .
FROM python:3.13-slim AS build
WORKDIR /src
RUN python -m venv /opt/cardgate
COPY requirements.txt ./
RUN /opt/cardgate/bin/pip install --no-deps --require-hashes -r requirements.txt
COPY pyproject.toml README.md ./
COPY addon addon
COPY rules rules
RUN /opt/cardgate/bin/pip install --no-deps .

FROM python:3.13-slim
# nftables is for the sidecar's init container, and its rules exempt this user id.
RUN apt-get update \
    && apt-get install -y --no-install-recommends nftables \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 18080 cardgate \
    && useradd --uid 18080 --gid 18080 --home-dir /var/lib/cardgate --shell /usr/sbin/nologin cardgate \
    && install -d -o 18080 -g 18080 -m 700 /var/lib/cardgate \
    && install -d -o 18080 -g 18080 -m 755 /var/lib/cardgate-trust
COPY --from=build /opt/cardgate /opt/cardgate
COPY deploy/nftables /opt/cardgate/nftables
ENV PATH=/opt/cardgate/bin:$PATH CARDGATE_STATE_DIR=/var/lib/cardgate
USER 18080:18080
EXPOSE 8080 9090
ENTRYPOINT ["cardgate"]
CMD ["run"]
