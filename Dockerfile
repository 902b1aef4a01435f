FROM python:3.12-slim AS build
COPY . /source
RUN python -m venv /opt/reconciler \
 && /opt/reconciler/bin/pip install --no-cache-dir --constraint /source/constraints.txt /source

FROM python:3.12-slim
# ssh refuses to run for a user that has no entry in /etc/passwd.
RUN apt-get update \
 && apt-get install --yes --no-install-recommends git openssh-client \
 && rm -rf /var/lib/apt/lists/* \
 && useradd --uid 65532 --home-dir /tmp --no-create-home reconciler
COPY --from=build /opt/reconciler /opt/reconciler
ENV PATH=/opt/reconciler/bin:$PATH
USER 65532
ENTRYPOINT ["reconciler"]
