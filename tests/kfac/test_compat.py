import subprocess
import sys


def test_compat_imports_no_library_that_it_accesses():
    libraries = "{'tensorflow', 'keras', 'scipy'}"
    code = f"import sys, acktr_tf.compat; assert not {libraries} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", code], check=True)
