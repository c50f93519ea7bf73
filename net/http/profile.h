/* The settings for S3: the AWS_* variables, or else a profile in the AWS tools' two files. */
#pragma once

#include "codec/base/io.h"

enum aws_setting {
    /* These say who we are, and all come from one place. */
    AWS_KEY_ID,
    AWS_SECRET,
    AWS_TOKEN,
    AWS_PROCESS,

    AWS_REGION,
    AWS_ENDPOINT,
    AWS_SERVICES, /* The name of a section that has an endpoint for each service. */
    AWS_CA_BUNDLE,
    AWS_ROLE, /* These three are ways to sign in that we lack. */
    AWS_SSO_SESSION,
    AWS_SSO_URL,
    AWS_SETTING_COUNT,
};

struct profile {
    char *values[AWS_SETTING_COUNT]; /* NULL where there is none. */
    bool keys_in_environment;
    char *folder; /* The working directory at first, against which paths are resolved; or NULL. */
};

#define AUTO_PROFILE __attribute__((cleanup(profile_free)))

/* Each takes a zeroed profile, which needs freeing even after a failure. */
int profile_open(struct profile *profile, struct error *err);
/* Reads the files again, from whatever directory the process is in by now. */
int profile_reopen(const struct profile *earlier, struct profile *profile, struct error *err);
void profile_free(struct profile *profile);

/* An environment variable that is not empty, or NULL. */
const char *variable(const char *name);
