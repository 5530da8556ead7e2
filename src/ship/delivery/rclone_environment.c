#include "ship/delivery/rclone_environment.h"

#include "base/regex.h"
#include "base/text.h"

#define CONFIGURATION "CONFIG|CONFIG_[^=]+|PASSWORD_COMMAND"
#define CONNECTION                                                                                 \
    "BIND|CA_CERT|CLIENT_(?:CERT|KEY|PASS)|NO_CHECK_CERTIFICATE|(?:CON|EXPECT_CONTINUE_)?TIMEOUT|" \
    "DISABLE_HTTP2|DISABLE_HTTP_KEEP_ALIVES|DSCP|HEADER(?:_UPLOAD|_DOWNLOAD)?|USER_AGENT|"         \
    "USE_COOKIES|MAX_CONNECTIONS|LOW_LEVEL_RETRIES"
#define BANDWIDTH "BWLIMIT(?:_FILE)?|TPSLIMIT(?:_BURST)?|BUFFER_SIZE"
#define BACK_ENDS                                                                                  \
    "ACD|ALIAS|ARCHIVE|AZUREBLOB|AZUREFILES|B2|BOX|CACHE|CHUNKER|CLOUDINARY|COMBINE|COMPRESS|"     \
    "CRYPT|DOI|DRIME|DRIVE|DROPBOX|FICHIER|FILEFABRIC|FILELU|FILEN|FILESCOM|FTP|GCS|GOFILE|"       \
    "GPHOTOS|HASHER|HDFS|HIDRIVE|HTTP|ICLOUDDRIVE|IMAGEKIT|INTERNETARCHIVE|INTERNXT|JOTTACLOUD|"   \
    "KOOFR|LINKBOX|LOCAL|MAILRU|MEGA|MEMORY|NETSTORAGE|ONEDRIVE|OOS|OPENDRIVE|PCLOUD|PIKPAK|"      \
    "PIXELDRAIN|PREMIUMIZEME|PROTONDRIVE|PUTIO|QINGSTOR|QUATRIX|S3|SEAFILE|SFTP|SHADE|"            \
    "SHAREFILE|SIA|SMB|STORJ|SUGARSYNC|SWIFT|TARDIGRADE|ULOZTO|UNION|UPTOBOX|WEBDAV|YANDEX|"       \
    "ZOHO"

bool rclone_inherits(const char *setting)
{
    return !text_starts_with(setting, "RCLONE_") ||
           regex_matches_once("RCLONE_(?!.*_NO_HEAD_OBJECT=)(?:" CONFIGURATION "|" CONNECTION
                              "|" BANDWIDTH "|(?:" BACK_ENDS ")_\\w+)=",
                              (struct slice){setting, strcspn(setting, "=") + 1}, NULL);
}
