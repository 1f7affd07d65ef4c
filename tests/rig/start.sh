# shellcheck shell=bash disable=SC2154
# Starts servers, for `servers`, `node` and `broker`. They set $dir, which holds each server's files, log and pid.

# spawn NAME COMMAND...
spawn() {
  "${@:2}" </dev/null >"$dir/$1.log" 2>&1 &
  echo $! >"$dir/$1.pid"
}

# await NAME COMMAND...
await() {
  # RabbitMQ has taken over two minutes on a busy machine.
  local deadline=$((SECONDS + 600))
  until "${@:2}" >/dev/null 2>&1; do
    if ((SECONDS > deadline)) || ! kill -0 "$(cat "$dir/$1.pid")" 2>/dev/null; then
      echo "$1 did not start:" >&2
      tail -n 30 "$dir/$1.log" >&2
      return 1
    fi
    sleep 0.1
  done
}

port_open() { (exec 3<>"/dev/tcp/127.0.0.1/$1"); }

# Below the range that the kernel hands to clients, so none is taken before its server binds it.
free_ports() {
  local port=$((10000 + RANDOM % 20000)) found=0
  while ((found < $1)); do
    port=$((port + 1))
    port_open "$port" 2>/dev/null || { printf '%s ' "$port"; found=$((found + 1)); }
  done
  echo
}

start_rabbitmq() (
  local amqp=$1 amqps=$2 distribution=$3 epmd=$4 name=${5:-rabbitmq}
  cat >"$dir/$name.conf" <<END
listeners.tcp.1 = 127.0.0.1:$amqp
listeners.ssl.1 = 127.0.0.1:$amqps
ssl_options.cacertfile = $dir/ca.pem
ssl_options.certfile = $dir/server.pem
ssl_options.keyfile = $dir/server.key
ssl_options.verify = verify_none
distribution.listener.interface = 127.0.0.1
END
  echo '[].' >"$dir/$name.plugins"
  export PATH="$tools/$name/lib/rabbitmq/sbin:$tools/$name/bin:$PATH" HOME=$dir LANG=C.UTF-8
  export ERL_EPMD_ADDRESS=127.0.0.1 ERL_EPMD_PORT=$epmd ERL_AFLAGS='-kernel inet_dist_use_interface {127,0,0,1}'
  export RABBITMQ_NODENAME=test$amqp@localhost RABBITMQ_DIST_PORT=$distribution RABBITMQ_PID_FILE=$dir/beam${name#rabbitmq}.pid
  export RABBITMQ_CONFIG_FILE=$dir/$name.conf RABBITMQ_ENABLED_PLUGINS_FILE=$dir/$name.plugins
  export RABBITMQ_MNESIA_BASE=$dir/$name RABBITMQ_LOG_BASE=$dir/$name
  export RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS='+sbwt none +sbwtdcpu none +sbwtdio none'
  # Erlang would start an epmd of its own, detached, and leave it behind.
  spawn "epmd${name#rabbitmq}" epmd -address 127.0.0.1 -port "$epmd"
  await "epmd${name#rabbitmq}" port_open "$epmd"
  spawn "$name" rabbitmq-server
)

# It has the user `test` with the password `hunter2-test`, who owns the database `postgres`. It needs the certificates.
start_postgres() {
  local port=$1 data=$dir/postgres as=()
  install_postgres
  [ "$(id -u)" != 0 ] || as=(setpriv --reuid nobody --regid "$(id -g nobody)" --clear-groups)
  if [ ! -d "$data" ]; then
    install -d -m 700 "$data"
    echo hunter2-test >"$data/password"
    install -m 600 "$dir/server.key" "$dir/server.pem" "$data"
    [ "$(id -u)" != 0 ] || { chmod o+x "$dir"; chown -R nobody "$data"; }
    (cd / && "${as[@]}" "$postgres_bin/initdb" --no-sync --username test --pwfile "$data/password" --auth scram-sha-256 \
      --encoding UTF8 --locale C --locale-provider icu --icu-locale en-US "$data/data" >/dev/null)
  fi
  rm -f "$data/data/postmaster.pid"
  spawn postgres env -C / "${as[@]}" "$postgres_bin/postgres" -D "$data/data" -h 127.0.0.1 -p "$port" -k '' -N 300 \
    -c ssl=on -c ssl_cert_file="$data/server.pem" -c ssl_key_file="$data/server.key"
  await postgres "$postgres_bin/pg_isready" -h 127.0.0.1 -p "$port"
}

make_certificates() {
  local key=(-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 30)
  openssl req -x509 "${key[@]}" -subj /CN=test-ca -keyout "$dir/ca.key" -out "$dir/ca.pem" 2>/dev/null
  openssl req -x509 "${key[@]}" -subj /CN=server -CA "$dir/ca.pem" -CAkey "$dir/ca.key" \
    -addext basicConstraints=critical,CA:FALSE -addext subjectAltName=IP:127.0.0.1,IP:10.96.0.1,DNS:localhost \
    -keyout "$dir/server.key" -out "$dir/server.pem" 2>/dev/null
}

install_cluster() {
  once cluster from_conda_forge kubernetes-server=1.34 kubernetes-client=1.34 etcd vault
  once helm from_conda_forge kubernetes-helm
}

# In development mode, with KV version 2 at `secret/`.
start_vault() {
  echo "export TEST_VAULT_ADDR=http://127.0.0.1:$1 TEST_VAULT_TOKEN=test" >>"$dir/env"
  spawn vault env HOME="$dir" CHECKPOINT_DISABLE=1 "$tools/cluster/bin/vault" server -dev -dev-no-store-token \
    -dev-root-token-id test -dev-listen-address "127.0.0.1:$1"
  await vault env VAULT_ADDR="http://127.0.0.1:$1" VAULT_TOKEN=test "$tools/cluster/bin/vault" kv put secret/ready ok=1
}

kubectl() { "$tools/cluster/bin/kubectl" --kubeconfig "$dir/kubeconfig" --cache-dir "$dir/kube-cache" "$@"; }

# start_kubernetes ADDRESS PORT ETCD_PORT PEER_PORT: a control plane with no node. Its context is `test`.
start_kubernetes() {
  local bin=$tools/cluster/bin server=https://$1:$2 etcd=http://127.0.0.1:$3 peer=http://127.0.0.1:$4 token
  token=$(openssl rand -hex 16)
  echo "$token,admin,admin,system:masters" >"$dir/tokens.csv"
  openssl genrsa -out "$dir/accounts.key" 2048 2>/dev/null
  cat >"$dir/kubeconfig" <<END
apiVersion: v1
kind: Config
current-context: test
clusters: [{name: test, cluster: {server: "$server", certificate-authority: "$dir/ca.pem"}}]
users: [{name: admin, user: {token: "$token"}}]
contexts: [{name: test, context: {cluster: test, user: admin}}]
END
  cat >>"$dir/env" <<END
export TEST_KUBECONFIG='$dir/kubeconfig' TEST_KUBECTL='$bin/kubectl' TEST_KUBERNETES_URL=$server TEST_CA_FILE='$dir/ca.pem'
export TEST_KUBERNETES_TOKEN=$token TEST_HELM='$tools/helm/bin/helm'
END
  spawn etcd "$bin/etcd" --data-dir "$dir/etcd" --listen-client-urls "$etcd" --advertise-client-urls "$etcd" \
    --listen-peer-urls "$peer" --initial-advertise-peer-urls "$peer" --initial-cluster "default=$peer" --unsafe-no-fsync
  await etcd port_open "$3"
  spawn apiserver "$bin/kube-apiserver" --etcd-servers "$etcd" --bind-address "$1" --secure-port "$2" \
    --advertise-address 127.0.0.1 --endpoint-reconciler-type none --service-cluster-ip-range 10.96.0.0/24 \
    --tls-cert-file "$dir/server.pem" --tls-private-key-file "$dir/server.key" \
    --token-auth-file "$dir/tokens.csv" --authorization-mode RBAC --service-account-issuer "$server" \
    --service-account-key-file "$dir/accounts.key" --service-account-signing-key-file "$dir/accounts.key"
  await apiserver kubectl get --raw /readyz
  # Tests play the kubelet for Pods that have no node. Every 20 seconds the Pods' collector would mark any such Pod that
  # is being deleted as failed, while a test still holds it for alive.
  spawn controllers "$bin/kube-controller-manager" --kubeconfig "$dir/kubeconfig" --secure-port 0 --leader-elect=false \
    --controllers '*,-pod-garbage-collector-controller' \
    --service-account-private-key-file "$dir/accounts.key" --root-ca-file "$dir/ca.pem" \
    --flex-volume-plugin-dir "$dir/flex" --kube-api-qps 200 --kube-api-burst 400
  # Pods are refused until the controllers have made this account.
  await controllers kubectl get serviceaccount default
}

# By default ministack binds every address, opens more ports and reaps Docker containers.
# start_ministack ADDRESS PORT
start_ministack() {
  mkdir -p "$dir/ministack"
  spawn ministack env BIND_HOST="$1" MINISTACK_HOST="$1" GATEWAY_PORT="$2" SERVICES=sqs,s3,sts LOG_LEVEL=WARNING \
    IOT_MTLS_ENABLED=0 SFTP_ENABLED=0 DOCKER_HOST="unix://$dir/no-docker.sock" \
    TMPDIR="$dir/ministack" S3_DATA_DIR="$dir/ministack/s3" "$tools/python/bin/ministack"
}

install_ministack() { once python from_pypi ministack==1.5.33 boto3 'pika<2'; }
