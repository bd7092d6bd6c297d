# RUN_DIR=$PWD/runs/camera docker compose -f export/compose.yaml up
#
# TF Serving has no authentication, so the ports are open to this machine alone unless BIND_ADDRESS says otherwise.
services:
  serving:
    image: tensorflow/serving:${SERVING_VERSION:-2.20.0}
    platform: linux/amd64 # The only one that the image is built for.
    # Requests are not batched together, so one client's bad file cannot fail another's request.
    command:
      - --model_config_file=/config/models.config
    ports:
      - ${BIND_ADDRESS:-127.0.0.1}:8500:8500 # gRPC
      - ${BIND_ADDRESS:-127.0.0.1}:8501:8501 # REST
    volumes:
      - type: bind
        source: ${RUN_DIR:?set RUN_DIR to the absolute path of a run directory}/export/saved_model
        target: /models/classifier
        read_only: true
      - ./models.config:/config/models.config:ro
