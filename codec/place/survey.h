/* Everything that is in a folder of a place, at any depth, and whether that is still so. */
#pragma once

#include "codec/place/place.h"

enum { MAX_FOLDER_ENTRIES = 1 << 22 }; /* Of one that is read as a whole. */

/* Fills a stamped listing whose names are paths from `folder`, each folder before what is in it.
 * Fails with EFBIG if there are more than `limit`. */
int place_survey(struct place *place, const char *folder, size_t limit, struct place_listing *out,
                 struct error *err);

/* What has come of opening the files of a survey. It starts zeroed. */
struct findings {
    bool is_mixed;     /* A file is not the one that the survey found. */
    bool lacks_a_file; /* One that it found could not be opened. */
};

/* Compares a file that has been opened with its entry. */
void findings_note(struct findings *findings, const struct place_entry *entry,
                   const struct opened *file);
/* Looks again, and tells whether what was made of the survey is not of one version of the folder.
 * `failed` says that nothing could be made of it. */
bool survey_is_outdated(struct place *place, const char *folder, const struct place_listing *survey,
                        struct findings findings, bool failed);

/* The stamp that folder_read() would give now. It also fails if the place's user may not read every
 * file. */
int folder_stamp(struct place *place, const char *folder, struct stamp *out, struct error *err);
