# The three roles on one Kafka node, to try the split shape. Records go to a file in the `delivered` volume.
#
#   kubectl config view --minify --flatten > docker/kubeconfig
#   docker compose -f docker/compose.yaml up --build
#
# The kubeconfig must hold its credentials inline, name a server that containers can reach, and be readable by user 65532.
name: streamer

x-role: &role
  image: streamer:0.4.0
  build: {context: .., dockerfile: docker/Dockerfile}
  restart: unless-stopped
  environment: {STREAMER_LOG: "kafka://kafka:9092", STREAMER_CONFIG: /config.yaml}
  configs: [{source: streamer, target: /config.yaml}]
  depends_on: {kafka: {condition: service_healthy}}

services:
  kafka:
    image: apache/kafka:4.2.2
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "kafka:9092"]
      interval: 10s
      timeout: 20s
      retries: 12
  watch:
    <<: *role
    command: [watch, --kubeconfig, /run/secrets/kubeconfig]
    secrets: [kubeconfig]
  detect:
    <<: *role
    command: [detect]
  deliver:
    <<: *role
    command: [deliver]
    volumes: ["delivered:/var/lib/streamer"]

configs:
  streamer: {file: config.yaml}
secrets:
  kubeconfig: {file: kubeconfig}
volumes:
  kafka:
  delivered:
