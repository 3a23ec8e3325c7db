// SPDX-License-Identifier: GPL-2.0
/* The control files of an HCA's features, ABI, limits and checks. */

#include "check/check.h"
#include "control/host.h"
#include "control/text.h"
#include "direct/direct.h"
#include "verbs/verbs.h"

#define FEATURE_NAME(id, bit, name, minor) \
	[bit] = (name),
static const char *const feature_names[] = { SOFTHCA_FEATURE_LIST(FEATURE_NAME) };

/* Guards changes to every HCA's features, abi_minor and limits. */
static DEFINE_MUTEX(settings_lock);

static ssize_t features_show(struct device *dev, struct device_attribute *attr, char *buf)
{
	struct softhca_hca *hca = dev_get_drvdata(dev);
	unsigned long features = READ_ONCE(hca->features), bit;
	int length = 0;

	for_each_set_bit(bit, &features, ARRAY_SIZE(feature_names))
		length += sysfs_emit_at(buf, length, "%s%s", length ? " " : "", feature_names[bit]);
	return length + sysfs_emit_at(buf, length, "\n");
}

/* Apply words such as "all -xrc +srq" to @features. */
static int parse_features(char *text, u64 *features)
{
	int bit, err = -EINVAL;
	char *word;

	while ((word = softhca_next_word(&text))) {
		err = 0;
		if (softhca_text_is(word, "all")) {
			*features = softhca_default_features();
			continue;
		}

		bit = softhca_parse_choice(word + 1, feature_names, ARRAY_SIZE(feature_names));
		if (bit < 0 || (*word != '+' && *word != '-'))
			return -EINVAL;
		if (*word == '+' && !(softhca_features_of_minor(SOFTHCA_ABI_MINOR) & BIT_ULL(bit)))
			return -EOPNOTSUPP;
		*features = *word == '+' ? *features | BIT_ULL(bit) : *features & ~BIT_ULL(bit);
	}
	return err;
}

static ssize_t features_store(struct device *dev, struct device_attribute *attr,
			      const char *buf, size_t count)
{
	struct softhca_hca *hca = dev_get_drvdata(dev);
	char *text = kstrdup(softhca_skip_bom(buf), GFP_KERNEL);
	u64 features;
	int err;

	if (!text)
		return -ENOMEM;

	mutex_lock(&settings_lock);
	features = hca->features;
	err = parse_features(text, &features);
	if (!err) {
		WRITE_ONCE(hca->features, features);
		softhca_verbs_advertise(hca);
	}
	mutex_unlock(&settings_lock);
	kfree(text);
	if (err)
		return err;

	softhca_direct_recheck();
	return count;
}
static DEVICE_ATTR_RW(features);

static ssize_t abi_minor_show(struct device *dev, struct device_attribute *attr, char *buf)
{
	struct softhca_hca *hca = dev_get_drvdata(dev);

	return sysfs_emit(buf, "%u\n", READ_ONCE(hca->abi_minor));
}

static ssize_t abi_minor_store(struct device *dev, struct device_attribute *attr,
			       const char *buf, size_t count)
{
	struct softhca_hca *hca = dev_get_drvdata(dev);
	u64 minor;

	if (softhca_parse_number(buf, 0, SOFTHCA_ABI_MINOR, &minor))
		return -EINVAL;

	mutex_lock(&settings_lock);
	WRITE_ONCE(hca->abi_minor, minor);
	softhca_verbs_advertise(hca);
	mutex_unlock(&settings_lock);
	return count;
}
static DEVICE_ATTR_RW(abi_minor);

#define LIMIT_NAME(id, name, least, most) (name),
#define LEAST_LIMIT(id, name, least, most) (least),
static const char *const limit_names[] = { SOFTHCA_LIMIT_LIST(LIMIT_NAME) };
static const u32 least_limits[] = { SOFTHCA_LIMIT_LIST(LEAST_LIMIT) };

static ssize_t limits_show(struct device *dev, struct device_attribute *attr, char *buf)
{
	int limit, length = 0;

	for (limit = 0; limit < SOFTHCA_LIMITS; limit++)
		length += sysfs_emit_at(buf, length, "%s=%u%c", limit_names[limit],
					softhca_limit(dev_get_drvdata(dev), true, limit),
					limit == SOFTHCA_LIMITS - 1 ? '\n' : ' ');
	return length;
}

/* Apply words such as "default max_sge=2" to @limits. */
static int parse_limits(char *text, u32 *limits)
{
	int limit, err = -EINVAL;
	char *word;
	u64 value;

	while ((word = softhca_next_word(&text))) {
		err = 0;
		if (softhca_text_is(word, "default")) {
			memcpy(limits, softhca_default_limits, sizeof(softhca_default_limits));
			continue;
		}

		limit = softhca_parse_choice(strsep(&word, "="), limit_names, SOFTHCA_LIMITS);
		if (limit < 0 || !word || softhca_parse_number(word, 0, U64_MAX, &value))
			return -EINVAL;
		if (value < least_limits[limit] || value > softhca_default_limits[limit])
			return -ERANGE;
		limits[limit] = value;
	}
	return err;
}

static ssize_t limits_store(struct device *dev, struct device_attribute *attr, const char *buf,
			    size_t count)
{
	struct softhca_hca *hca = dev_get_drvdata(dev);
	char *text = kstrdup(softhca_skip_bom(buf), GFP_KERNEL);
	u32 limits[SOFTHCA_LIMITS];
	int limit, err;

	if (!text)
		return -ENOMEM;

	mutex_lock(&settings_lock);
	memcpy(limits, hca->limits, sizeof(limits));
	err = parse_limits(text, limits);
	for (limit = 0; !err && limit < SOFTHCA_LIMITS; limit++)
		WRITE_ONCE(hca->limits[limit], limits[limit]);
	softhca_verbs_advertise(hca);
	mutex_unlock(&settings_lock);
	kfree(text);
	return err ?: count;
}
static DEVICE_ATTR_RW(limits);

static ssize_t check_show(struct device *dev, struct device_attribute *attr, char *buf)
{
	return sysfs_emit(buf, "%s\n", softhca_is_checking(dev_get_drvdata(dev)) ? "on" : "off");
}

static ssize_t check_store(struct device *dev, struct device_attribute *attr, const char *buf,
			   size_t count)
{
	bool on = softhca_text_is(buf, "on");

	if (!on && !softhca_text_is(buf, "off"))
		return -EINVAL;

	softhca_set_checking(dev_get_drvdata(dev), on);
	softhca_direct_recheck();
	return count;
}
static DEVICE_ATTR_RW(check);

static ssize_t check_reports_show(struct device *dev, struct device_attribute *attr, char *buf)
{
	struct softhca_hca *hca = dev_get_drvdata(dev);

	return softhca_findings_show(&hca->findings, buf);
}

static ssize_t check_reports_store(struct device *dev, struct device_attribute *attr,
				   const char *buf, size_t count)
{
	struct softhca_hca *hca = dev_get_drvdata(dev);

	softhca_findings_clear(&hca->findings);
	return count;
}
/* A report gives away a key, and a wr_id is often a pointer. */
static DEVICE_ATTR_ADMIN_RW(check_reports);

static struct attribute *settings_attrs[] = {
	&dev_attr_check.attr,
	&dev_attr_check_reports.attr,
	&dev_attr_features.attr,
	&dev_attr_abi_minor.attr,
	&dev_attr_limits.attr,
	NULL
};

const struct attribute_group softhca_settings_group = { .attrs = settings_attrs };
