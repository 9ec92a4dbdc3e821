# RUNTIME_IMAGE=your-image docker compose -f deploy/compose/compose.yaml up --build
name: cardgate

x-hardened: &hardened
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  cardgate:
    <<: *hardened
    image: cardgate
    build: {context: ../.., dockerfile: deploy/Dockerfile}
    pull_policy: build
    command:
      - run
      - --listen=0.0.0.0:8080
      - --admin=127.0.0.1:9090
      - --policy=/etc/cardgate/policy.yaml
    read_only: true
    restart: unless-stopped
    stop_grace_period: 30s
    networks: [inside, outside]
    volumes:
      # The folder, since a mounted file would not follow an editor that replaces it.
      - ./config:/etc/cardgate:ro
      - state:/var/lib/cardgate
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:9090/readyz')"]
      interval: 5s
      start_period: 30s

  # Hands the runtime the CA's certificate, without the keys that lie beside it.
  trust:
    <<: *hardened
    image: cardgate
    pull_policy: never
    entrypoint: [cp, /var/lib/cardgate/ca-bundle.pem, /var/lib/cardgate-trust/]
    command: []
    read_only: true
    network_mode: none
    volumes:
      - state:/var/lib/cardgate:ro
      - trust:/var/lib/cardgate-trust
    depends_on:
      cardgate: {condition: service_healthy}

  runtime:
    <<: *hardened
    image: ${RUNTIME_IMAGE:-agent-runtime}
    networks: [inside]
    environment:
      http_proxy: &proxy http://cardgate:8080
      https_proxy: *proxy
      HTTP_PROXY: *proxy
      HTTPS_PROXY: *proxy
      no_proxy: localhost,127.0.0.1,::1
      NODE_USE_ENV_PROXY: "1"
      SSL_CERT_FILE: &roots /etc/cardgate-trust/ca-bundle.pem
      REQUESTS_CA_BUNDLE: *roots
      NODE_EXTRA_CA_CERTS: *roots
      GRPC_DEFAULT_SSL_ROOTS_FILE_PATH: *roots
    volumes:
      - trust:/etc/cardgate-trust:ro
    depends_on:
      trust: {condition: service_completed_successfully}

networks:
  inside:
    internal: true
    driver_opts:
      # Otherwise the host has an address here, and its ports are a way out.
      com.docker.network.bridge.inhibit_ipv4: "true"
    ipam:
      config:
        - subnet: 172.31.250.0/24
  outside:

volumes:
  state:
  trust:
