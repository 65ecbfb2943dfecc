# The whole system on one machine. docs/guides/compose.md has the details.
#
#   docker compose up --detach --wait                        broker, database, cloud and a sample site
#   docker compose --profile kubernetes up --detach --wait   and an API server of its own, for kubectl
#   docker compose exec cloud cat /secrets/dashboard-token   the token for http://127.0.0.1:8080
name: podcourier

x-confined: &confined
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-service: &service
  restart: unless-stopped
  logging:
    driver: json-file
    options: {max-size: 10m, max-file: "3"}

x-podcourier: &podcourier
  <<: *confined
  image: ${PODCOURIER_IMAGE:-podcourier:local}
  pull_policy: never

x-check: &check
  interval: 3s
  timeout: 10s
  retries: 5
  start_period: 2m

x-readyz: &readyz
  <<: *check
  test: [CMD, python, -c, "import urllib.request as r; r.build_opener(r.ProxyHandler({})).open('http://127.0.0.1:8080/readyz')"]

services:
  # Makes the database's password and the dashboard's token, once. It runs first, so it builds the image.
  setup:
    <<: *podcourier
    build:
      context: .
      args: [PYTHON_IMAGE]
    entrypoint: [sh, /compose/make-secrets.sh]
    network_mode: none
    volumes:
      - ./deploy/compose:/compose:ro,z
      - secrets:/var/lib/podcourier

  broker:
    <<: *service
    image: ${MOSQUITTO_IMAGE:-eclipse-mosquitto:2.0}
    ports: ["127.0.0.1:${MQTT_PORT:-1883}:1883"]
    volumes:
      - ./deploy/compose/mosquitto.conf:/etc/mosquitto.conf:ro,z
      - broker:/mosquitto/data
    command: [mosquitto, -c, /etc/mosquitto.conf]
    healthcheck:
      <<: *check
      test: [CMD, mosquitto_sub, -h, 127.0.0.1, -t, health, -E]

  db:
    <<: *service
    image: ${POSTGRES_IMAGE:-postgres:18}
    environment:
      POSTGRES_USER: podcourier
      POSTGRES_PASSWORD_FILE: /secrets/postgres-password
    ports: ["127.0.0.1:${POSTGRES_PORT:-15432}:5432"]
    shm_size: 256mb
    volumes:
      - secrets:/secrets:ro
      - db:/var/lib/postgresql
    healthcheck:
      <<: *check
      # Over TCP: while the image prepares a new database, a temporary server answers on the socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, podcourier]
    depends_on:
      setup: {condition: service_completed_successfully}

  cloud:
    <<: [*podcourier, *service]
    entrypoint: [sh, /compose/start-cloud.sh]
    environment:
      PODCOURIER_BROKER: mqtt://broker:1883
      PODCOURIER_DB: postgres://podcourier@db/podcourier
      PGPASSFILE: /secrets/pgpass
      PODCOURIER_HTTP: 0.0.0.0:8080
      PODCOURIER_HTTP_TOKEN_FILE: /secrets/dashboard-token
      PODCOURIER_KEEP_HISTORY: ${PODCOURIER_KEEP_HISTORY:-30d}
      PODCOURIER_NOTIFY: ${PODCOURIER_NOTIFY:-}  # Empty means no receiver.
      PODCOURIER_ALERT_AFTER: ${PODCOURIER_ALERT_AFTER:-2m}
      PODCOURIER_DASHBOARD_URL: ${PODCOURIER_DASHBOARD_URL:-http://127.0.0.1:${DASHBOARD_PORT:-8080}}
    ports: ["127.0.0.1:${DASHBOARD_PORT:-8080}:8080"]
    tmpfs: [/tmp]
    volumes:
      - ./deploy/compose:/compose:ro,z
      - secrets:/secrets:ro
      - kubernetes:/kubernetes:ro
    healthcheck: *readyz
    depends_on:
      broker: {condition: service_healthy}
      db: {condition: service_healthy}
      kubernetes-setup: {condition: service_completed_successfully, required: false}

  edge:
    <<: [*podcourier, *service]
    command: [edge]
    environment:
      PODCOURIER_NODE: ${PODCOURIER_NODE:-sample-site}
      PODCOURIER_SOURCE: file:/pods
      PODCOURIER_CRASH_LOGS: ${PODCOURIER_CRASH_LOGS:-false}
      PODCOURIER_BROKER: mqtt://broker:1883
      PODCOURIER_HTTP: 127.0.0.1:8080
    tmpfs: [/tmp]
    volumes:
      - ${PODS_DIR:-./deploy/compose/pods}:/pods:ro,z  # User 65532 must be able to read it.
      - edge:/var/lib/podcourier
    healthcheck: *readyz
    depends_on:
      cloud: {condition: service_healthy}

  # Makes the API server's keys and a kubeconfig, once. The cloud forwards if that file exists when it starts.
  kubernetes-setup:
    <<: *podcourier
    profiles: [kubernetes]
    entrypoint: [sh, /compose/make-kubeconfig.sh]
    environment:
      APISERVER_PORT: ${APISERVER_PORT:-7443}
    network_mode: none
    volumes:
      - ./deploy/compose:/compose:ro,z
      - kubernetes:/var/lib/podcourier
    depends_on:
      setup: {condition: service_completed_successfully}

  etcd:
    <<: [*confined, *service]
    profiles: [kubernetes]
    image: ${ETCD_IMAGE:-registry.k8s.io/etcd:3.6.5-0}
    entrypoint:
      - etcd
      - --data-dir=/var/lib/etcd/data
      - --listen-client-urls=http://0.0.0.0:2379
      - --advertise-client-urls=http://etcd:2379
    networks: [etcd]
    volumes: ["etcd:/var/lib/etcd"]
    healthcheck:
      <<: *check
      test: [CMD, etcdctl, endpoint, health]

  # No health check: the image holds no program that could make one. The cloud retries until it answers.
  apiserver:
    <<: [*confined, *service]
    profiles: [kubernetes]
    image: ${APISERVER_IMAGE:-registry.k8s.io/kube-apiserver:v1.34.3}
    user: "65532:65532"
    cap_add: [NET_BIND_SERVICE]  # The image's binary carries this capability, and cannot start without it.
    entrypoint:
      - kube-apiserver
      - --etcd-servers=http://etcd:2379
      - --tls-cert-file=/kubernetes/apiserver.crt
      - --tls-private-key-file=/kubernetes/apiserver.key
      - --token-auth-file=/kubernetes/tokens.csv
      - --authorization-mode=RBAC
      - --service-account-issuer=https://apiserver:6443
      - --service-account-key-file=/kubernetes/service-account.key
      - --service-account-signing-key-file=/kubernetes/service-account.key
      - --kubelet-client-certificate=/kubernetes/kubelet-client.crt
      - --kubelet-client-key=/kubernetes/kubelet-client.key
      - --service-cluster-ip-range=10.96.0.0/24
      - --advertise-address=127.0.0.1
      - --endpoint-reconciler-type=none
    networks: [default, etcd]
    ports: ["127.0.0.1:${APISERVER_PORT:-7443}:6443"]
    volumes: ["kubernetes:/kubernetes:ro"]
    depends_on:
      etcd: {condition: service_healthy}
      kubernetes-setup: {condition: service_completed_successfully}

networks:
  etcd:
    internal: true

volumes:
  broker:
  db:
  edge:
  etcd:
  kubernetes:
  secrets:
