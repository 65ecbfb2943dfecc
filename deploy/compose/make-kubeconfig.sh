# Make the API server's keys and an administrator's kubeconfig. Later runs keep the keys.
set -eu
umask 077
cd /var/lib/podcourier

[ -s service-account.key ] || openssl genrsa -out service-account.key 2048
[ -s tokens.csv ] || echo "$(openssl rand -hex 24),admin,admin,system:masters" >tokens.csv
[ -s apiserver.crt ] || openssl req -x509 -days 3650 -subj /CN=apiserver -out apiserver.crt \
  -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -keyout apiserver.key \
  -addext subjectAltName=DNS:apiserver,DNS:localhost,IP:127.0.0.1 \
  -addext keyUsage=critical,digitalSignature,keyCertSign
# The API server shows this certificate when it asks the cloud for a mirror's log.
[ -s kubelet-client.crt ] || openssl req -x509 -days 3650 -subj /CN=apiserver-kubelet-client -out kubelet-client.crt \
  -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -keyout kubelet-client.key

certificate=$(openssl base64 -A -in apiserver.crt)
cat >kubeconfig.new <<YAML
apiVersion: v1
kind: Config
current-context: podcourier
contexts:
  - name: podcourier
    context: {cluster: from-the-host, user: admin, namespace: podcourier}
  - name: inside-compose
    context: {cluster: from-a-container, user: admin, namespace: podcourier}
clusters:
  - name: from-the-host
    cluster: {server: "https://127.0.0.1:$APISERVER_PORT", certificate-authority-data: "$certificate"}
  - name: from-a-container
    cluster: {server: "https://apiserver:6443", certificate-authority-data: "$certificate"}
users:
  - name: admin
    user: {token: "$(cut -d, -f1 tokens.csv)"}
YAML
mv kubeconfig.new kubeconfig

echo "If the cloud was already running: docker compose restart cloud"
echo "For kubectl: docker compose cp cloud:/kubernetes/kubeconfig kubeconfig"
