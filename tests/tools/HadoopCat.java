import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.io.compress.CompressionCodecFactory;

/** Prints a file through Hadoop's codec, as a job reads it; "hadoop fs -text" uses Java's. */
class HadoopCat {
    public static void main(String[] arguments) throws Exception {
        new CompressionCodecFactory(new Configuration())
            .getCodec(new Path(arguments[0]))
            .createInputStream(new java.io.FileInputStream(arguments[0]))
            .transferTo(System.out);
        System.out.flush();
    }
}
