# Give this stack a database password and a dashboard token of its own. Later runs keep them.
set -eu
umask 077
cd /var/lib/podcourier

for secret in postgres-password dashboard-token; do
  [ -s $secret ] || openssl rand -hex -out $secret 24
done
echo "db:5432:*:podcourier:$(cat postgres-password)" >pgpass
