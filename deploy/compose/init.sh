# Prepares the compose file's volume. Running it again changes nothing, except to renew a
# certificate that has under 30 days left.
set -eu
umask 077
cd "$CANOPY_DATA"
canopyd init

# Inside its container the signer listens beyond loopback, which takes TLS. The key is kept, so a
# renewal replaces one file.
if [ ! -f tls.key ]; then
  openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256 -out tls.key.new
  mv tls.key.new tls.key
fi
if ! openssl x509 -in tls.crt -noout -checkend $((30 * 86400)) >/dev/null 2>&1; then
  openssl req -x509 -key tls.key -days 365 -subj /CN=canopy -out tls.crt.new \
    -addext subjectAltName=DNS:signer,DNS:localhost,IP:127.0.0.1
  mv tls.crt.new tls.crt
fi
