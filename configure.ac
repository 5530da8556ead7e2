AC_PREREQ([2.70])
AC_INIT([settlefs], [0.3.0])
AC_CONFIG_SRCDIR([src/cli/main.c])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_HEADERS([config.h])
AM_INIT_AUTOMAKE([foreign subdir-objects tar-ustar -Wall -Werror])
AM_SILENT_RULES([yes])

chosen_cflags=${CFLAGS+yes}
AC_PROG_CC
AC_USE_SYSTEM_EXTENSIONS
AC_SYS_LARGEFILE
AM_PROG_AR
AC_PROG_RANLIB
AC_PROG_SED
PKG_PROG_PKG_CONFIG
PKG_INSTALLDIR

dnl The memory that outlives a server takes more addresses than 32 bits have.
AC_COMPILE_IFELSE([AC_LANG_SOURCE([[_Static_assert(sizeof(void *) >= 8, "");]])], [],
  [AC_MSG_ERROR([settlefs needs a 64-bit processor])])

AC_DEFINE([FUSE_USE_VERSION], [35], [The version of libfuse's interface that the source uses.])
PKG_CHECK_MODULES([FUSE], [fuse3 >= 3.10])
PKG_CHECK_MODULES([LIBRARY], [libpcre2-8 jansson >= 2.11 sqlite3 >= 3.25 libcap libcrypto >= 3 \
  zlib libdeflate libisal libzstd >= 1.4 liblzma liblz4])
dnl bzip2 has no file for pkg-config.
AC_CHECK_LIB([bz2], [BZ2_bzDecompress], [LIBRARY_LIBS="$LIBRARY_LIBS -lbz2"],
  [AC_MSG_ERROR([settlefs needs libbz2])])
dnl Only their headers: the libraries are loaded when a remote destination needs them.
PKG_CHECK_MODULES([LOADED], [libcurl >= 7.65 expat])
PKG_CHECK_MODULES([CMOCKA], [cmocka], [have_cmocka=yes], [have_cmocka=no])
AM_CONDITIONAL([HAVE_CMOCKA], [test "$have_cmocka" = yes])
AC_CHECK_FUNCS([closefrom], [], [AC_MSG_ERROR([settlefs needs glibc 2.34 or later])])

dnl A write passes through forty small files, so inlining across them saves a twentieth of its time.
dnl Only with gcc, since ar may not read clang's objects.
AS_IF([test -z "$chosen_cflags"], [
  AC_COMPILE_IFELSE([AC_LANG_PROGRAM([], [[char is_gcc[__GNUC__ >= 10 ? 1 : -1];]])],
    [CFLAGS="$CFLAGS -flto=auto"])])

AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [treat warnings as errors])])
WARNING_CFLAGS="-Wall -Wextra -Wshadow -Wconversion -Wformat=2 -Wmissing-prototypes -Wvla -Wundef"
WARNING_CFLAGS="$WARNING_CFLAGS -Wstrict-prototypes -Wwrite-strings -Wpointer-arith"
AS_IF([test "$enable_werror" = yes], [WARNING_CFLAGS="$WARNING_CFLAGS -Werror"])
AC_SUBST([WARNING_CFLAGS])

AC_ARG_WITH([systemdsystemunitdir],
  [AS_HELP_STRING([--with-systemdsystemunitdir=DIR],
    [where the systemd unit goes @<:@PREFIX/lib/systemd/system@:>@])],
  [], [with_systemdsystemunitdir='${prefix}/lib/systemd/system'])
AC_SUBST([systemdsystemunitdir], [$with_systemdsystemunitdir])

AC_CONFIG_FILES([Makefile])
AC_OUTPUT

AC_MSG_NOTICE([unit tests (cmocka): $have_cmocka])
