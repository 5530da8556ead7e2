plugindir = $(libdir)/settlefs

AM_CPPFLAGS = -include config.h -I$(srcdir)/src -I$(srcdir)/include -DPLUGIN_DIR='"$(plugindir)"'
AM_CFLAGS = -std=gnu11 -pthread $(WARNING_CFLAGS) $(FUSE_CFLAGS) $(LIBRARY_CFLAGS)
ARFLAGS = cr

bin_PROGRAMS = settlefs
noinst_LIBRARIES = libsettlefs.a
settlefs_LDADD = libsettlefs.a $(FUSE_LIBS) $(LIBRARY_LIBS)
pkginclude_HEADERS = include/settlefs/strategy.h

include src/sources.am
