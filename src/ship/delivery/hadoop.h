/* What the files in HADOOP_CONF_DIR say about a cluster. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

struct cluster {
    char *name_nodes;             /* HOST:PORT, with commas between; NULL if the files name none */
    char *principal, *protection; /* of Kerberos; or NULL */
};

/* `name` may be a name service. Empty, it means that of fs.defaultFS. */
int hadoop_find_cluster(const char *name, struct cluster *cluster, struct error *error);
void cluster_free(struct cluster *cluster);
#define AUTO_CLUSTER __attribute__((cleanup(cluster_free)))
