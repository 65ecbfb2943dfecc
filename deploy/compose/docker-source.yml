# Report this machine's own containers in place of the sample pods. Access to the socket is root on the machine.
#
#   DOCKER_GID=$(stat -c %g /var/run/docker.sock) \
#     docker compose --file docker-compose.yml --file deploy/compose/docker-source.yml up --detach --wait
services:
  edge:
    environment:
      PODCOURIER_NODE: ${PODCOURIER_NODE:-this-machine}
      PODCOURIER_SOURCE: docker:/docker.sock
      PODCOURIER_STATE_DIR: /var/lib/podcourier/docker
    group_add: ["${DOCKER_GID:?the group of /var/run/docker.sock; 0 with Docker Desktop}"]
    volumes:
      - ${DOCKER_SOCKET:-/var/run/docker.sock}:/docker.sock
