#include "net/wire/tls.h"

#include <ctype.h>
#include <openssl/err.h>
#include <openssl/sha.h>
#include <openssl/x509v3.h>

#include "codec/base/io.h"

#define PSK_IDENTITY "hurray"

enum { SHORTEST_PSK = 16 };

struct tls {
    SSL_CTX *context;
    uint8_t psk[SHA256_DIGEST_LENGTH];
};

static int fail_openssl(struct error *err, int code, const char *what)
{
    unsigned long first = ERR_get_error();
    const char *reason =
        ERR_SYSTEM_ERROR(first) ? strerror(ERR_GET_REASON(first)) : ERR_reason_error_string(first);
    ERR_clear_error();
    return fail(err, code, "%s: %s", what, reason ? reason : "TLS failed");
}

int read_secret(const char *path, struct bytes *out, struct error *err)
{
    TRY(read_file(path, 64 * KIB, out, err));
    while (out->size && isspace(out->data[out->size - 1]))
        out->size--;
    return 0;
}

static unsigned server_psk(SSL *session, const char *identity, unsigned char *psk, unsigned room)
{
    const struct tls *tls = SSL_CTX_get_app_data(SSL_get_SSL_CTX(session));
    if (!identity || strcmp(identity, PSK_IDENTITY) != 0 || room < sizeof tls->psk)
        return 0;
    memcpy(psk, tls->psk, sizeof tls->psk);
    return sizeof tls->psk;
}

static unsigned client_psk(SSL *session, const char *hint, char *identity, unsigned identity_room,
                           unsigned char *psk, unsigned room)
{
    (void)hint;
    snprintf(identity, identity_room, PSK_IDENTITY);
    return server_psk(session, identity, psk, room);
}

static int load_psk(struct tls *tls, const char *path, struct error *err)
{
    AUTO_BYTES struct bytes secret = {0};
    TRY(read_secret(path, &secret, err));
    if (secret.size < SHORTEST_PSK)
        return fail(err, EINVAL,
                    "%s: a key needs at least 16 characters; make one with 'openssl rand -hex 32'",
                    path);
    SHA256(secret.data, secret.size, tls->psk);
    OPENSSL_cleanse(secret.data, secret.size);
    SSL_CTX_set_app_data(tls->context, tls);
    SSL_CTX_set_psk_server_callback(tls->context, server_psk);
    SSL_CTX_set_psk_client_callback(tls->context, client_psk);
    /* Such a key is bound to SHA-256. */
    return SSL_CTX_set_ciphersuites(tls->context,
                                    "TLS_AES_128_GCM_SHA256:TLS_CHACHA20_POLY1305_SHA256")
               ? 0
               : fail_openssl(err, EINVAL, "no cipher for a pre-shared key");
}

/* With a pre-shared key and no CA, nobody is trusted for a certificate: only the key gets in. */
static int load_certificates(SSL_CTX *context, const struct credentials *c, bool server,
                             struct error *err)
{
    const char *key = c->key ? c->key : c->cert;
    if (c->cert && SSL_CTX_use_certificate_chain_file(context, c->cert) != 1)
        return fail_openssl(err, EINVAL, c->cert);
    if (c->cert && SSL_CTX_use_PrivateKey_file(context, key, SSL_FILETYPE_PEM) != 1)
        return fail_openssl(err, EINVAL, key);
    if (c->ca && SSL_CTX_load_verify_file(context, c->ca) != 1)
        return fail_openssl(err, EINVAL, c->ca);
    if (!server && !c->ca && !c->psk_file)
        SSL_CTX_set_default_verify_paths(context);
    if (!server || c->ca || c->psk_file)
        SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, NULL);
    return 0;
}

DEFINE_AUTO(tls_free)

int tls_new(const struct credentials *credentials, bool server, struct tls **out, struct error *err)
{
    AUTO(tls_free) struct tls *tls = NULL;
    if (server && !credentials->cert && !credentials->psk_file)
        return fail(err, EINVAL, "hurrays:// needs --cert and --key, or --psk-file");
    NEW(tls, 1, err);
    tls->context = SSL_CTX_new(server ? TLS_server_method() : TLS_client_method());
    if (!tls->context || !SSL_CTX_set_min_proto_version(tls->context, TLS1_3_VERSION))
        return fail_openssl(err, EINVAL, "cannot set up TLS");
    SSL_CTX_set_mode(tls->context, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_RELEASE_BUFFERS);
    SSL_CTX_set_options(tls->context,
                        SSL_OP_IGNORE_UNEXPECTED_EOF); /* Messages carry their length. */
    SSL_CTX_set_num_tickets(tls->context, 0);
    /* To OpenSSL a pre-shared key is a resumed session, which needs this if clients are verified.
     */
    if (server)
        SSL_CTX_set_session_id_context(tls->context, (const uint8_t *)PSK_IDENTITY,
                                       strlen(PSK_IDENTITY));
    if (credentials->psk_file)
        TRY(load_psk(tls, credentials->psk_file, err));
    TRY(load_certificates(tls->context, credentials, server, err));
    *out = TAKE(tls);
    return 0;
}

void tls_free(struct tls *tls)
{
    if (tls)
        SSL_CTX_free(tls->context);
    free(tls);
}

int tls_begin(struct tls *tls, int fd, const char *host, SSL **out, struct error *err)
{
    SSL *session = *out = SSL_new(tls->context);
    if (!session || !SSL_set_fd(session, fd))
        return fail_openssl(err, ENOMEM, "cannot start TLS");
    if (!host) {
        SSL_set_accept_state(session);
        return 0;
    }
    SSL_set_connect_state(session);
    if (X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(session), host) == 1)
        return 0;
    return SSL_set1_host(session, host) && SSL_set_tlsext_host_name(session, (char *)host)
               ? 0
               : fail_openssl(err, EINVAL, host);
}

int tls_failure(SSL *session, int ssl_error, struct error *err)
{
    long verdict = SSL_get_verify_result(session);
    if (ssl_error == SSL_ERROR_SSL && verdict == X509_V_OK)
        return fail_openssl(err,
                            SSL_is_init_finished(session) &&
                                    ERR_GET_REASON(ERR_peek_error()) < SSL_AD_REASON_OFFSET
                                ? ECONNRESET
                                : EACCES,
                            "TLS was refused (check the keys and certificates at both ends)");
    ERR_clear_error();
    if (verdict != X509_V_OK)
        return fail(err, EACCES, "cannot trust the peer's certificate: %s",
                    X509_verify_cert_error_string(verdict));
    return fail(err, ECONNRESET, "the peer closed the connection");
}
