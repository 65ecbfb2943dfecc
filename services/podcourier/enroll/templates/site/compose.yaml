# The edge agent of {{node}}. `install.sh compose` gives the key to the image's user, and starts this.
name: podcourier-edge

services:
  edge:
    image: "${PODCOURIER_IMAGE:-{{image}}}"
    command: [edge]
    restart: unless-stopped
    env_file: [edge.env, local.env]
    environment:
      PODCOURIER_SOURCE: "docker:/run/host/${DOCKER_SOCKET_NAME:-docker.sock}"
      PODCOURIER_STATE_DIR: /var/lib/podcourier{{compose_host_name}}
    working_dir: /etc/podcourier
    volumes:
      # The folder and not its files, so that a replaced certificate is seen with no restart.
      - .:/etc/podcourier:ro
      # Here too: Docker makes its socket anew when it restarts, and a mount of the old one would stay dead.
      - "${DOCKER_SOCKET_FOLDER:-/var/run}:/run/host:ro"
      - state:/var/lib/podcourier
    group_add: ["${DOCKER_GID:-0}"]
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    logging:
      driver: local

volumes:
  state:
