#include "net/http/keyring.h"

#include "codec/base/json.h"
#include "net/http/command.h"
#include "net/http/fields.h"

enum {
    MARGIN_S = 300,      /* Keys are renewed this long before they expire, or at half their life. */
    REREAD_AFTER_S = 60, /* Another program may be putting new ones into the files. */
};

void keys_free(struct keys *keys)
{
    free(keys->id);
    free(keys->secret);
    free(keys->token);
}

static int copy_key(char **out, const char *text, struct error *err)
{
    if (!text || !*text)
        return 0;
    REQUIRE(!strpbrk(text, "\r\n"), err, "a key or token has more than one line");
    return (*out = strdup(text)) ? 0 : fail_memory(err);
}

static int keys_set(struct keys *keys, const char *id, const char *secret, const char *token,
                    struct error *err)
{
    TRY(copy_key(&keys->id, id, err));
    TRY(copy_key(&keys->secret, secret, err));
    return copy_key(&keys->token, token, err);
}

int keys_parse(struct span output, struct keys *out, struct error *err)
{
    AUTO(json_decref) json_t *json = NULL;
    REQUIRE(json_parse(output, &json, err) == 0, err, "its output is not JSON");
    REQUIRE(json_integer_value(json_object_get(json, "Version")) == 1, err,
            "its output lacks \"Version\": 1");
    TRY(keys_set(out, json_string_value(json_object_get(json, "AccessKeyId")),
                 json_string_value(json_object_get(json, "SecretAccessKey")),
                 json_string_value(json_object_get(json, "SessionToken")), err));
    REQUIRE(out->id && out->secret, err, "its output lacks AccessKeyId or SecretAccessKey");
    const char *expiration = json_string_value(json_object_get(json, "Expiration"));
    REQUIRE(!expiration || (out->expires = parse_timestamp(expiration)), err,
            "its Expiration is not a time such as 2030-01-31T12:00:00Z");
    return 0;
}

static int fetch_keys(const struct profile *profile, uint64_t deadline, struct keys *out,
                      struct error *err)
{
    AUTO_BYTES struct bytes output = {0};
    char *const *values = profile->values;
    if (!values[AWS_PROCESS])
        return keys_set(out, values[AWS_KEY_ID], values[AWS_SECRET], values[AWS_TOKEN], err);
    if (command_output(values[AWS_PROCESS], profile->folder, deadline, &output, err) != 0 ||
        keys_parse(bytes_span(&output), out, err) != 0)
        return fail_within(err, "credential_process");
    return 0;
}

static bool has_expired(const struct keyring *keyring)
{
    return keyring->refused || (keyring->keys.expires && time(NULL) >= keyring->keys.expires);
}

/* Times are the calendar's, which goes on while the machine sleeps. */
static int take_keys(struct keyring *keyring, const struct profile *profile, uint64_t deadline,
                     struct error *err)
{
    AUTO_KEYS struct keys keys = {0};
    TRY(fetch_keys(profile, deadline, &keys, err));
    REQUIRE(keys.id || !keyring->keys.id, err, "the profile no longer has keys");
    time_t now = keyring->fetched_at = time(NULL);
    if (keys.expires)
        keyring->renew_at = keys.expires - now > 2 * MARGIN_S ? keys.expires - MARGIN_S
                                                              : now + (keys.expires - now) / 2;
    else
        keyring->renew_at = profile->values[AWS_PROCESS] ? LONG_MAX : now + REREAD_AFTER_S;
    keys_free(&keyring->keys);
    keyring->keys = keys;
    keys = (struct keys){0};
    keyring->refused = false;
    return 0;
}

/* At most once a second. Fails only if it is interrupted. All requests wait meanwhile, so while the
 * old keys would serve them, it ends by `deadline` and is not soon repeated. */
static int renew_if_due(struct keyring *keyring, uint64_t deadline, struct error *err)
{
    AUTO_PROFILE struct profile profile = {0};
    time_t now = time(NULL);
    if (keyring->profile.keys_in_environment || now == keyring->fetched_at ||
        (now < keyring->renew_at && !keyring->refused))
        return 0;
    keyring->failure.code = 0;
    if (has_expired(keyring))
        deadline = clock_ms() + keyring->timeout_ms;
    if (profile_reopen(&keyring->profile, &profile, err) == 0 &&
        take_keys(keyring, &profile, deadline, err) == 0)
        return 0;
    if (err->code == EINTR)
        return -1;
    keyring->failure = *err;
    now = keyring->fetched_at = time(NULL);
    if (keyring->keys.expires > now)
        keyring->renew_at = now + (keyring->keys.expires - now) / 2;
    return 0;
}

int keyring_get(struct keyring *keyring, uint64_t deadline, struct keys *out, struct error *err)
{
    const struct keys *keys = &keyring->keys;
    if (wait_lock(&keyring->mutex, deadline, err) != 0)
        return fail_within(err, "waiting for new keys from credential_process");
    AUTO(pthread_mutex_unlock) pthread_mutex_t *held = &keyring->mutex;
    TRY(renew_if_due(keyring, deadline, err));
    if (has_expired(keyring) && keyring->failure.code)
        return fail(err, EAGAIN, "the keys have expired: %s", keyring->failure.text);
    return keys_set(out, keys->id, keys->secret, keys->token, err);
}

int keyring_open(struct keyring *keyring, uint64_t timeout_ms, struct error *err)
{
    pthread_mutex_init(&keyring->mutex, NULL);
    keyring->timeout_ms = timeout_ms;
    TRY(profile_open(&keyring->profile, err));
    return take_keys(keyring, &keyring->profile, clock_ms() + timeout_ms, err);
}

void keyring_close(struct keyring *keyring)
{
    profile_free(&keyring->profile);
    keys_free(&keyring->keys);
}
